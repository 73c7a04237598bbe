import pytest

from wavejax import InputError
from wavejax.config import flatten_config, load_config
from wavejax.config.study_recipes import STUDY_RECIPES
from wavejax.study import costs, variants


def get_labels(*arguments):
    return [variant.label for variant in variants.expand_variants(*arguments)]


def test_several_fields_give_every_combination():
    vary = variants.parse_choices(["model.pool=max,avg", "model.widths=(8,8),(4,4)"])
    expected = [f"{p}, widths={w}" for p in ("max", "avg") for w in ("(8,8)", "(4,4)")]
    assert get_labels("emnist_lcckmsvm", {}, vary) == expected
    with pytest.raises(InputError, match="Did you mean 'max'"):
        variants.expand_variants("digits_liftmax", {}, {"model.pool": ["avg", "mx"]})


def test_a_field_that_only_some_variants_use_multiplies_only_those():
    pools = {"model.pool": ["max", "lift"]}
    actual = get_labels("digits_liftmax", {}, pools | {"model.wavelet": ["haar", "db2"]})
    assert actual == ["max", "lift, haar", "lift, db2"]
    expanded = variants.expand_variants("digits_liftmax", {"model.wavelet": "db2"}, pools)
    assert expanded[1].config.model.wavelet == "db2"


def test_whole_configs_can_be_varied():
    expanded = variants.expand_variants(
        "digits_liftmax", {}, {"config": ["mnist_liftmax", "mnist_invariant"]}
    )
    actual = {variant.label: variant.config.model.name for variant in expanded}
    assert actual == {"mnist_liftmax": "hybrid_mnist", "mnist_invariant": "small_invariant"}


RATE = "train.learning_rate"


@pytest.mark.parametrize(
    ("config", "overrides", "vary", "tune", "message"),
    [
        ("studies/mnist_invariant", {RATE: 0.1}, {}, None, f"--vary {RATE}=0.1"),
        ("digits_liftmax", {RATE: 0.1}, {RATE: [1, 2]}, None, "no effect"),
        ("digits_liftmax", {RATE: 0.1}, {}, {RATE: [1, 2]}, "no effect"),
        ("digits_liftmax", {}, {RATE: [1, 2]}, {RATE: [1, 2]}, "not both"),
        ("digits_liftmax", {}, {"train.milestones": ["1", "2"]}, None, "no effect"),
        ("digits_liftmax", {}, {}, {"train.decay_factor": [0.2, 0.5]}, "no effect"),
        ("digits_liftmax", {"train.milestones": "3"}, {RATE: [1, 2]}, None, "no effect"),
        ("digits_liftmax", {}, {"seed": [1, 2]}, None, "--seeds N"),
        ("digits_liftmax", {}, {}, {"data.split_seed": [1, 2]}, "which images"),
        ("digits_liftmax", {}, {}, {RATE: [1]}, "2 or more"),
        ("digits_liftmax", {}, {}, {RATE: [1, -1]}, "at least 0"),
        ("digits_liftmax", {}, {"model.pool": "max"}, None, "needs a list"),
        ("digits_liftmax", {}, {RATE: range(2000)}, None, "at most 1000"),
    ],
)
def test_requests_that_would_mislead_are_refused(config, overrides, vary, tune, message):
    with pytest.raises(InputError, match=message):
        variants.expand_variants(config, overrides, vary, tune)


def test_a_field_of_a_studys_own_variants_is_replaced_by_varying_it():
    expanded = variants.expand_variants("studies/mnist_invariant", {}, {RATE: ["0.02"]})
    assert {variant.config.train.learning_rate for variant in expanded} == {0.02}


def test_arguments_override_a_configs_own_tuning(tmp_path):
    file = tmp_path / "tuned.py"
    file.write_text(
        "from wavejax.config import load_config\n"
        "get_config = lambda: load_config('digits_liftmax')\n"
        "get_tuning = lambda: {'train.learning_rate': [1, '0.1']}\n"
    )

    def get_candidates(overrides=None, vary=None, tune=None):
        return [v.tune for v in variants.expand_variants(file, overrides or {}, vary or {}, tune)]

    assert get_candidates() == [{RATE: [1.0, 0.1]}]
    assert (
        get_candidates({RATE: 0.5})
        == get_candidates(vary={RATE: [0.5]})
        == get_candidates(tune={})
        == [{}]
    )
    assert get_candidates(tune={"train.momentum": [0, 0.9]}) == [{"train.momentum": [0, 0.9]}]
    assert get_candidates(vary={"model.name": ["hybrid_mnist", "rbf_svm"]}) == [
        {RATE: [1.0, 0.1]},
        {},
    ]


def test_files_with_equal_names_get_distinct_labels():
    actual = get_labels("digits_liftmax", {}, {"data.path": ["a/set.npz", "b/set.npz"]})
    assert actual == ["set.npz", "set.npz (variant 2)"]


def test_matching_parameters():
    expanded = variants.expand_variants(
        "cifar10_liftmax", {}, {"model.pool": ["lift+max", "avg+max", "max"]}
    )
    matched = variants.match_parameters(expanded)
    counts = [costs.count_parameters(variant.config) for variant in matched]
    assert counts == pytest.approx([171_146] * 3, rel=0.01)
    assert [v.published_accuracy for v in matched] == [0.749, None, None]


def test_a_published_accuracy_needs_the_same_experiment():
    def get_accuracy(config="cifar10_liftmax", **changes):
        fields = {key.replace("__", "."): value for key, value in changes.items()}
        return variants.expand_variants(config, fields, {})[0].published_accuracy

    assert get_accuracy(data__path="cifar10.npz", model__wavelet="haar") == 0.749
    assert get_accuracy(data__path="faces") is None
    assert get_accuracy(data__path="cifar100.npz") is None
    assert get_accuracy(data__train_per_class=10) is None
    assert get_accuracy(model__wavelet="db2") is None
    assert get_accuracy(model__pool="lift2") is None
    assert get_accuracy(model__pool="lift2_leaky") == 0.745
    assert get_accuracy("kdef_liftmax", data__path="faces_kdef_layout") is None
    assert get_accuracy("emnist_lcckmsvm") == 0.933
    assert get_accuracy("celeba_lcckmsvm") == 0.969
    assert get_accuracy("celeba_lcckmsvm", data__attribute="Smiling") is None
    assert get_accuracy("kdef_liftmax", data__split="random") == 0.764
    assert get_accuracy("kdef_liftmax") is None


@pytest.mark.parametrize("name", STUDY_RECIPES)
def test_every_bundled_study_expands_to_distinct_variants(name):
    expanded = variants.expand_variants(name, {}, {})
    assert len({repr(flatten_config(variant.config)) for variant in expanded}) == len(expanded) >= 4
    assert {
        v.label: v.published_accuracy for v in expanded if v.published_accuracy
    } == STUDY_RECIPES[name].accuracies


def test_the_wider_network_of_the_fast_pooling_study_has_the_baselines_size():
    expanded = variants.expand_variants("studies/cifar10_fast_pools", {}, {})
    pools = [variant.config.model.pool for variant in expanded]
    assert pools == ["lift+max", "max", "avg+max", "lift2", "blur", "max"]
    counts = [costs.count_parameters(expanded[index].config) for index in (0, -1)]
    assert counts == [3_188_728, 3_188_689]


def test_the_rbf_svm_does_not_inherit_a_networks_pixel_scale():
    network, svm = variants.expand_variants(
        "digits_liftmax", {}, {"model.name": ["hybrid_mnist", "rbf_svm"]}
    )
    assert (network.config.data.pixel_divisor, svm.config.data.pixel_divisor) == (
        load_config("digits_liftmax").data.pixel_divisor,
        None,
    )
