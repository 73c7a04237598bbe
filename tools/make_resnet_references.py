"""Stores the logits of timm's ResNets, so that the tests need neither timm nor PyTorch.

pip install timm
python -m tools.make_resnet_references

The pixels are two of scikit-learn's sample photos, by the Flickr users danielbuechele and
vultilion, under CC BY 2.0. They are reduced to a size that is odd along one axis.
"""

import json

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

from tests.models.resnet_weights import REFERENCES, make_seeded_weights

photos = np.stack([Image.fromarray(one).resize((96, 65)) for one in load_sample_images().images])
stored = {"photos": photos}
for name in ("resnet18", "resnet50"):
    model = timm.create_model(f"hf_hub:timm/{name}.a1_in1k", pretrained=True).eval()
    x = (photos / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    x = torch.tensor(x, dtype=torch.float32).permute(0, 3, 1, 2)
    stored[f"{name}/pretrained"] = model(x).detach().numpy()

    shapes = {key: list(values.shape) for key, values in model.state_dict().items()}
    model.load_state_dict({key: torch.tensor(a) for key, a in make_seeded_weights(shapes).items()})
    stored[f"{name}/shapes"] = np.array(json.dumps(shapes).encode())
    stored[f"{name}/seeded"] = model(x).detach().numpy()

np.savez_compressed(REFERENCES, **stored)
