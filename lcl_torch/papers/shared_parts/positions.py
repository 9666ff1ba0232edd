"""Gaussian positions in the plane with a normal-inverse-Wishart prior, mean and covariance integrated out.

All that matters of a part's positions v is the 3 × 3 matrix S = prior + Σ x xᵀ, where x = (1, v). Its corner is
κ, its determinant is κ |Ψ|, and the leverage h = xᵀ S⁻¹ x is 1/κ + (v − m)ᵀ Ψ⁻¹ (v − m). Adding or removing a
point multiplies the determinant by 1 ± h, so one inverse serves the points outside a part and those in it.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class PositionPrior(NamedTuple):
    """Its mean is the origin."""

    scatter: float  # Ψ₀ is this times the identity
    kappa: float = 0.01  # how many points the mean is worth
    nu: float = 6.0  # degrees of freedom

    def moments(self, device: torch.device) -> Tensor:
        """[9] float64: S of no points. It is made on the device, as a copy would wait for it."""
        matrix = torch.eye(3, dtype=torch.float64, device=device) * self.scatter
        matrix[0, :1].fill_(self.kappa)
        return matrix.flatten()

    def student_lines(self, device: torch.device) -> Tensor:
        """[2, 4, 2] float64: the value at 0 and the slope of four linear functions of κ, for a stranger and a member.

        They are the power, the power plus the sign, κ plus the sign, and the degrees of freedom over 2π.
        """
        sign, extra = torch.arange(1, -2, -2, dtype=torch.float64, device=device), self.nu - self.kappa  # ν − κ
        power, one = -(sign * extra + 1) / 2, sign.abs()
        starts = [power, power + sign, sign, (extra - 1.5 + sign / 2) / (2 * math.pi)]
        return torch.stack([*starts, -sign / 2, -sign / 2, one, one / (2 * math.pi)]).view(2, 4, 2)


def monomials(position: Tensor) -> Tensor:
    """[..., N, 2] to each x xᵀ, flattened: [..., 9, N]. Kernels are slow on a short last axis."""
    x = F.pad(position.mT, (0, 0, 1, 0), value=1).contiguous()
    return (x[..., :, None, :] * x[..., None, :, :]).flatten(-3, -2)


def invert(moments: Tensor) -> tuple[Tensor, Tensor]:
    """Symmetric matrices [..., 9] to inverses [..., 9] and determinants [...]. A solver would wait for the device."""
    rows = torch.cat([moments, moments], dim=-1).unflatten(-1, (6, 3))
    adjugate = torch.linalg.cross(rows[..., 1:4, :], rows[..., 2:5, :]).flatten(-2)
    determinant = torch.linalg.vecdot(adjugate[..., :3], moments[..., :3])
    return adjugate / determinant[..., None], determinant


def student_t(kappa: Tensor, determinant: Tensor, starts: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor]:
    """The predictive density of a point is height × (1 + h) ** power. Returns the height and the power, [2, ...] each.

    The second of each is for a member, which the moments include: its density given all other points has 1 − h in
    place of 1 + h. `starts` and `slopes` are the prior's `student_lines`, with the axes of `kappa` added.
    """
    power, exponent, changed, freedom = starts.addcmul(slopes, kappa).unbind()
    return (kappa / changed).pow_(exponent).mul_(freedom).mul_((kappa / determinant).sqrt_()), power


def log_evidence(moments: Tensor, prior: PositionPrior) -> Tensor:
    """[...]: the log density of all the points behind each of `moments` [..., 9]."""
    kappa = moments[..., 0]
    count = kappa - prior.kappa
    nu, log_scatter = prior.nu + count, (invert(moments)[1] / kappa).log()
    # The bivariate gamma function of ν / 2 is Γ(ν − 1) 2^(−ν), up to a constant.
    gammas = (nu - 1).lgamma() - math.lgamma(prior.nu - 1) - count * math.log(2 * math.pi)
    return gammas + prior.nu * math.log(prior.scatter) - nu / 2 * log_scatter + (prior.kappa / kappa).log()


def ellipses(moments: Tensor) -> tuple[Tensor, Tensor]:
    """The mean [..., 2] and covariance [..., 2, 2] of the points behind `moments` [..., 9]."""
    matrix = moments.unflatten(-1, (3, 3)) / moments[..., :1, None].clamp_min(1e-12)
    mean = matrix[..., 0, 1:]
    return mean, matrix[..., 1:, 1:] - mean[..., :, None] * mean[..., None, :]
