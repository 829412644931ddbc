"""Byzantine attacks on a federated round's update, and client dropout."""

import numpy as np
from pydantic import PositiveFloat

from lapfed import Array, Attack, Corruption


class SignFlip(Corruption):
    """Send the update reversed, and `scale` times as long."""

    name = "sign-flip"

    scale: PositiveFloat = 1.0

    def update(self, update: Array, attack: Attack) -> Array:
        return -self.scale * update


class UpdateNoise(Corruption):
    """Add Gaussian noise to every weight of the update."""

    name = "update-noise"

    sd: PositiveFloat = 1.0

    def update(self, update: Array, attack: Attack) -> Array:
        return np.asarray(update + self.sd * attack.rng.standard_normal(update.shape, np.float32))


class Alie(Corruption):
    """A Little Is Enough: send the honest mean plus `z` standard deviations (Baruch et al.)."""

    name = "alie"

    z: PositiveFloat = 1.5
    """As in the authors' code. The paper's bound is 0 for one or two attackers among ten."""

    def update(self, update: Array, attack: Attack) -> Array:
        return np.asarray(attack.honest.mean(axis=0) + self.z * attack.honest.std(axis=0))


class Ipm(Corruption):
    """Inner-product manipulation: send −`epsilon` times the honest mean (Xie et al.)."""

    name = "ipm"

    epsilon: PositiveFloat = 0.1

    def update(self, update: Array, attack: Attack) -> Array:
        return np.asarray(-self.epsilon * attack.honest.mean(axis=0))


class Dropout(Corruption):
    """Miss each round with probability `level`. This does not count as corrupt."""

    name = "dropout"
    absent = True
