"""Schedules, augmentation, mixup, normalisation, clipping and short rounds; the standard models."""

import numpy as np
import pytest
import torch
from conftest import assert_same_models, final_models
from torch.nn.functional import cross_entropy, pad

import lapfed
from lapfed.experiment.expand import expand
from lapfed.experiment.load import load_experiment
from lapfed.training.architecture import Architecture
from lapfed.training.gradients import corrected_loss_and_gradient, loss_and_gradient
from lapfed.training.losses import LabelSmoothing
from lapfed.training.settings import Training
from lapfed.training.transforms import Crop, Flip

schedulers = torch.optim.lr_scheduler


def watching(train):
    return type(
        "Watches", (lapfed.Federated,), {"name": "watches", "__module__": __name__, "train": train}
    )


@pytest.mark.parametrize(
    ("schedule", "scheduler"),
    [
        ("cosine", lambda optimizer: schedulers.CosineAnnealingLR(optimizer, 8)),
        ({"name": "step", "at": [2, 5]}, lambda o: schedulers.MultiStepLR(o, [2, 5])),
        ({"warm_up": 4}, lambda optimizer: schedulers.LinearLR(optimizer, 0.25, total_iters=3)),
    ],
)
def test_schedules_are_torchs(schedule, scheduler):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.3)
    scheduler, training = scheduler(optimizer), Training(epochs=8, lr=0.3, schedule=schedule)
    for epoch in range(8):
        assert training.lr_in(epoch) == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step(), scheduler.step()


@pytest.mark.parametrize("optimizer", ["adam", "adamax"])
def test_training_follows_the_schedule(run, optimizer):
    shared = {"strategies": ["standard", "fedavg"], "training__optimizer": optimizer}
    stops = {"name": "step", "at": [1], "factor": 1e-9}
    assert_same_models(
        run(training__schedule=stops, **shared), run(training__epochs=1, **shared), 1e-6
    )


def test_one_clipped_step_has_that_length(run):
    lone = {"strategies": ["fedavg"], "partition__sources": 1, "scenarios__0__corruptions": []}
    step = {"epochs": 1, "optimizer": "sgd", "local_steps": 1, "clip_norm": 0.01}
    [start], [end] = (
        final_models(run(training=step | {"lr": lr}, **lone)).values() for lr in (1e-12, 2)
    )
    assert np.linalg.norm(end - start) == pytest.approx(0.02, rel=1e-3)


def test_short_rounds_of_fixed_batches_go_through_all_rows(run):
    def train(self, site):
        starts, each_pass = [batch.rows[0] for batch in site.batches()], -(-len(site.rows) // 32)
        assert starts == [32 * ((3 * site.epoch + step) % each_pass) for step in range(3)]

    settings = {"training__local_steps": 3, "training__shuffle": False}
    assert run(strategies=[watching(train)], **settings).failures.empty


def test_mixup_blends_inputs_and_labels_alike(run):
    def train(self, site):
        for batch in site.batches():
            x, y = site.rows.x[batch.rows].reshape(len(batch.rows), -1), site.rows.y[batch.rows]
            blend = np.linalg.lstsq(x.T, batch.inputs.flatten(1).T.numpy())[0].T
            np.testing.assert_allclose(batch.labels, blend @ np.eye(10)[y], atol=1e-3)
            site.state["blended"] = (
                site.state.get("blended", 0) + (batch.labels.max(1)[0] < 0.9).sum()
            )
        assert site.state["blended"] > 50

    assert run(strategies=[watching(train)], training__mixup=1, training__epochs=1).failures.empty


def test_augmentation_does_not_depend_on_the_stack(run):
    noisy = {"name": "inputs", "corruptions": [{"name": "added-noise", "sources": [0]}]}
    shared = {"training__augment": ["crop", "flip"], "training__mixup": 0.5, "training__epochs": 1}
    alone = run(strategies=["oracle", "fed-oracle"], scenarios=[noisy], **shared)
    strategies = ["standard", "oracle", "fednoro", "fed-oracle"]
    assert_same_models(
        alone, run(strategies=strategies, scenarios=[{"name": "clean"}, noisy], **shared), 1e-4
    )


def test_crop_and_flip_draw_for_each_image():
    image, rng = torch.rand(2, 5, 6), np.random.default_rng(0)
    padded, x = pad(image, [1] * 4), image.expand(200, -1, -1, -1)
    windows = [padded[:, i : i + 5, j : j + 6] for i in range(3) for j in range(3)]
    for transform, outcomes in (Crop(padding=1), windows), (Flip(), [image, image.flip(2)]):
        counts = [
            sum(map(outcome.equal, made))
            for made in [transform.apply(x, rng)]
            for outcome in outcomes
        ]
        assert sum(counts) == 200 and min(counts) > 100 / len(outcomes)


def test_normalisation_is_part_of_the_model():
    by = {"mean": [0.1, 0.2, 0.3], "std": [2.0]}
    model, x = lapfed.Model.parse("mlp"), torch.rand(4, 3, 3, 3)
    plain, normalised = (
        Architecture.of(model, Training(normalize=given), (3, 3, 3), 10).module(0).eval()
        for given in (None, by)
    )
    torch.testing.assert_close(
        normalised(x), plain((x - torch.tensor(by["mean"])[:, None, None]) / 2)
    )


@pytest.mark.parametrize("noisy", [False, True])
def test_label_smoothing_is_torchs(noisy):
    torch.manual_seed(0)
    outputs, y = torch.randn(6, 4, requires_grad=True), torch.randint(4, (6,))
    confusion = torch.randn(4, 4).softmax(1)
    logits = (outputs.softmax(1) @ confusion).log() if noisy else outputs
    expected = cross_entropy(logits, y, label_smoothing=0.2, reduction="none")
    given = LabelSmoothing(smoothing=0.2), outputs.detach().T[None], y[None]
    ours = (
        corrected_loss_and_gradient(*given, confusion.log(), None)
        if noisy
        else loss_and_gradient(*given)
    )
    torch.testing.assert_close(ours[0][0], expected)
    torch.testing.assert_close(ours[1][0].T, torch.autograd.grad(expected.sum(), outputs)[0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"training__schedule": "step"}, "needs `at`"),
        ({"training__schedule": {"name": "cosine", "at": [1]}}, 'need name = "step"'),
        ({"training__local_steps": 1, "training__local_epochs": 2}, "not both"),
        ({"training__augment": ["corp"]}, "crop"),
        ({"training__augment": ["flip"], "data": {"name": "diabetes"}}, "needs"),
        ({"training__normalize": {"mean": [0, 0], "std": [1]}}, "one mean and std"),
        ({"training__mixup": 1, "strategies": ["lap-mixed"]}, "mixup would blend"),
        ({"model": "lenet"}, "12×12"),
        ({"model": "conv1d"}, "channels, time"),
    ],
)
def test_what_cannot_work_is_refused(run, settings, message):
    with pytest.raises(lapfed.InputError, match=message):
        run(**settings)


@pytest.mark.parametrize(
    ("name", "shape", "weights"),
    [
        ("resnet18", (3, 32, 32), 11_173_962),
        ("resnet20", (3, 32, 32), 272_474),
        ("resnet8", (3, 32, 32), 78_042),
        ("lenet", (1, 28, 28), 61_706),
        ("lenet", (3, 32, 32), 62_006),
        ("conv1d", (3, 50), 44_490),
        ("conv1d", (5,), 44_042),
        pytest.param("torchvision:squeezenet1_1", (3, 32, 32), 727_626, marks=pytest.mark.slow),
        pytest.param("timm:resnet10t", (1, 32, 32), 4_927_186, marks=pytest.mark.slow),
    ],
)
def test_models_have_their_usual_size(name, shape, weights):
    if name.startswith("timm"):
        pytest.importorskip("timm")
    lapfed.plugins.loading.load_installed()
    model = lapfed.Model.parse(name)
    module = Architecture.of(model, Training(), shape, 10).module(0)
    assert sum(weight.numel() for weight in module.parameters()) == weights
    assert lapfed.Model.parse(model.model_dump()) == model


def test_the_fedcorr_protocol_makes_sixty_sources_noisy():
    for run in expand(load_experiment("fedcorr-protocol", {"strategies": ["fedavg"]})):
        [levels] = run.conditions.corrupted_sources
        assert len(levels) == 60 and min(levels.values()) >= 0.5
