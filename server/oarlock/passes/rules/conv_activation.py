"""Fuses an activation into the preceding oneDNN convolution, so that the output is written to memory once."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

from oarlock.passes.graph import Graph
from oarlock.passes.matcher import Chain, Declined, RuleResult
from oarlock.passes.registry import rewrite
from oarlock.passes.rules.affine import CONVS, LINEAR_PARAMETERS
from oarlock.program import Op


class ActivationSpec(NamedTuple):
    max_version: int
    alpha_attribute: str | None = None  # the attribute that becomes `fuse_alpha`
    required_attrs: Mapping[str, float] = {}  # attributes that the fused op cannot express, with their required values


_ACTIVATIONS = {
    "relu": ActivationSpec(0),
    "leaky_relu": ActivationSpec(1, "alpha"),
    "relu6": ActivationSpec(0, "threshold"),
    "swish": ActivationSpec(0, "beta"),
    "hard_swish": ActivationSpec(0, required_attrs={"threshold": 6.0, "scale": 6.0, "offset": 3.0}),
}


def fuse_activation(spec: ActivationSpec, graph: Graph, conv: Op, activation: Op) -> RuleResult:
    """act(conv(x)) = conv(x) with fuse_activation = act"""
    if not conv.attrs.get("use_mkldnn"):
        return Declined("the conv is not on oneDNN")
    if extras := graph.extras(conv, (*LINEAR_PARAMETERS, "ResidualData", "fuse_relu_before_depthwise_conv")):
        return Declined(f"the conv already has {extras[0]}")
    attrs = graph.attrs(activation)
    if attrs is None:
        return Declined("an attribute of the activation is computed at run time")
    if mismatched := [name for name, value in spec.required_attrs.items() if attrs[name] != value]:
        name = mismatched[0]
        return Declined(f"{name} must be {spec.required_attrs[name]} to be fused, got {attrs[name]}")
    if spec.alpha_attribute == "threshold" and not attrs["threshold"]:
        return Declined("threshold is 0, which as fuse_alpha would select the default threshold")
    fused = conv.copy()
    fused.outputs = {"Output": activation.output_names}
    fused.attrs |= {
        "fuse_activation": activation.type,
        "fuse_alpha": float(attrs[spec.alpha_attribute]) if spec.alpha_attribute else 0.0,
        "fuse_beta": float(activation.attrs.get("beta", 0.0)),
    }
    return fused


for _name, _spec in _ACTIVATIONS.items():
    _register = rewrite(f"conv_{_name}_mkldnn_fuse_pass", Chain(CONVS, _name), CONVS | {_name: _spec.max_version})
    _register(functools.partial(fuse_activation, _spec))
