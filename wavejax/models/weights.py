"""Pretrained weights in timm's format, from Hugging Face or from a local file."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from wavejax.errors import InputError, summarize_error
from wavejax.files import read_json

_WEIGHTS_FILE, _CONFIG_FILE = "model.safetensors", "config.json"
_WEIGHTS_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".npz")
_CONVERSION_ADVICE = "Convert a PyTorch file with safetensors.torch.save_file(state_dict, FILE)."

# timm's arguments at the values that the built-in ResNets implement, and those that have no
# effect on the features at inference.
_SUPPORTED_ARGS = {"global_pool": "avg", "act_layer": "relu", "output_stride": 32, "in_chans": 3}
_IRRELEVANT_ARGS = {
    "num_classes",
    "drop_rate",
    "drop_path_rate",
    "drop_block_rate",
    "zero_init_last",
}


def read_tensors(source: str) -> dict[str, np.ndarray]:
    """Returns the state dict of a Hugging Face name, a `.safetensors` file or its directory."""
    path = _locate_file(source, _WEIGHTS_FILE)
    try:
        tensors = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(
            f"Cannot read the pretrained weights {path} as a .safetensors file: {error}. "
            f"{_CONVERSION_ADVICE}"
        ) from error
    return {name: values.astype(np.float32) for name, values in tensors.items()}


def read_statistics(source: str, expected_architecture: str | None) -> list[list[float]] | None:
    """Validates the weights' `config.json`, and returns its mean and standard deviation.

    They are for pixels from 0 to 1, and `None` if a local file has no config. Some of timm's
    variants have the arrays of its default networks but other layers, which only the config shows.
    """
    path = _locate_file(source, _CONFIG_FILE)
    if not path.is_file():
        return None
    config = read_json(path)
    if "model_type" in config:
        raise InputError(
            f"{source} is a Transformers model of type {config['model_type']}. model.pretrained "
            "takes timm's ResNet-18 or ResNet-50 weights, such as timm/resnet18.a1_in1k."
        )
    try:
        statistics = [list(map(float, config["pretrained_cfg"][key])) for key in ("mean", "std")]
        arguments = [("global_pool", config.get("global_pool", "avg"))]
        arguments += dict(config.get("model_args") or {}).items()
        architecture = config["architecture"]
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"The {_CONFIG_FILE} of {source} does not describe a timm model: it needs "
            "`architecture`, and `mean` and `std` under `pretrained_cfg`."
        ) from error
    unsupported = [
        f"{name}={value!r}"
        for name, value in arguments
        if name not in _IRRELEVANT_ARGS and (name, value) not in _SUPPORTED_ARGS.items()
    ]
    if unsupported:
        raise InputError(
            f"{source} is timm's {architecture} with {', '.join(unsupported)}, according to its "
            f"{_CONFIG_FILE}. Only the unmodified ResNet-18 and ResNet-50 are supported."
        )
    if expected_architecture not in (None, architecture):
        raise InputError(
            f"{source} does not hold weights of timm's {expected_architecture}: its {_CONFIG_FILE} "
            f"describes {architecture}."
        )
    return statistics


def _locate_file(source: str, file_name: str) -> Path:
    """Returns the path of the source's weights or config, after any download."""
    path = Path(source).expanduser()
    if path.is_file():
        return path if file_name == _WEIGHTS_FILE else path.with_name(file_name)
    if (path / _WEIGHTS_FILE).is_file():
        return path / file_name
    if path.is_dir():
        raise InputError(f"The directory {path} has no pretrained weights named {_WEIGHTS_FILE}.")
    if path.is_absolute() or path.suffix in _WEIGHTS_SUFFIXES:
        raise InputError(f"There is no file {path} of pretrained weights.")
    return _download_file(source, file_name)


def _download_file(repository: str, file_name: str) -> Path:
    import huggingface_hub as hub  # Slow to import, and most runs never need it.
    from huggingface_hub import errors

    try:
        if isinstance(cached := hub.try_to_load_from_cache(repository, file_name), str):
            return Path(cached)
        # With no network this fails at once, whereas the download would retry for half a minute.
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, file_name))
        return Path(hub.hf_hub_download(repository, file_name))
    except errors.GatedRepoError as error:
        raise InputError(
            f"{repository} is a gated repository. Request access at "
            f"https://huggingface.co/{repository}, then log in with `hf auth login`."
        ) from error
    except errors.RemoteEntryNotFoundError as error:
        advice = _CONVERSION_ADVICE if file_name == _WEIGHTS_FILE else "It is not a timm model."
        raise InputError(f"The repository {repository} has no {file_name}. {advice}") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise InputError(
            f"The pretrained weights {repository!r} are neither a local file nor a Hugging Face "
            "repository that you can read. A name looks like timm/resnet18.a1_in1k, and a private "
            "repository needs `hf auth login`."
        ) from error
    except Exception as error:  # The hub passes on its HTTP client's errors, which vary by release.
        reason = summarize_error(error).rstrip(".")
        raise InputError(
            f"Cannot download the pretrained weights {repository} ({reason}). On a machine with a "
            f"network, save {_WEIGHTS_FILE} and {_CONFIG_FILE} from "
            f"https://huggingface.co/{repository}/tree/main into one directory. Then pass "
            f"--config.model.pretrained=DIRECTORY/{_WEIGHTS_FILE}."
        ) from error
