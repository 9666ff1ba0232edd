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


def monomials(position: Tensor) -> Tensor:
    """[..., N, 2] to each x xᵀ, flattened: [..., 9, N]. Kernels are slow on a short last axis."""
    x = F.pad(position.mT, (0, 0, 1, 0), value=1).contiguous()
    return (x[..., :, None, :] * x[..., None, :, :]).flatten(-3, -2)


def invert(moments: Tensor) -> tuple[Tensor, Tensor]:
    """Symmetric matrices [..., 9] to inverses [..., 9] and determinants [...]. A solver would wait for the device."""
    rows = torch.cat([moments, moments], dim=-1).unflatten(-1, (6, 3))
    adjugate = torch.linalg.cross(rows[..., 1:4, :], rows[..., 2:5, :]).flatten(-2)
    determinant = (adjugate * moments).sum(dim=-1) / 3
    return adjugate / determinant[..., None], determinant


def student_t(kappa: Tensor, determinant: Tensor, prior: PositionPrior, member: bool) -> tuple[Tensor, Tensor]:
    """The predictive density of a point is exp(offset) × (1 + h) ** power. Returns the offset and the power.

    For a `member`, which the moments include, the density given all other points has 1 − h in place of 1 + h.
    """
    sign, extra = -1 if member else 1, prior.nu - prior.kappa  # ν is κ + extra
    power = kappa * (-sign / 2) - (sign * extra + 1) / 2
    height = (kappa + (extra - 1 - member)) * (kappa / determinant).sqrt_() / (2 * math.pi)
    return height.log_().addcmul_(power + sign, (kappa / (kappa + sign)).log_()), power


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
