"""The oneDNN engine's declaration."""

from oarlock.engines.base import CompiledGraph, CompileOptions, Engine, EngineCosts
from oarlock.engines.onednn.exactness import is_node_exact
from oarlock.engines.registry import register_engine
from oarlock.program.graph_signature import GraphSignature
from oarlock.program.onnx_graph import OnnxGraph
from oarlock.program.precision import Precision
from oarlock.system import cpu


@register_engine
class OneDnnEngine(Engine):
    name = "onednn"
    costs = EngineCosts(call_seconds=50e-6, new_shape_seconds=0.01)
    automatic_device_kinds = ("cpu",)
    placement_attribute = "use_mkldnn"
    supports_empty_tensors = False
    can_split_batches = True

    _is_loaded = False

    def supports_graph(self, signature: GraphSignature) -> bool:
        if signature.has_empty_output or signature.requires_exact_division:
            return False
        return all(map(is_node_exact, signature.nodes))

    def get_unsupported_precision_reason(self, precision: Precision) -> str | None:
        if precision == "bfloat16":
            return None if cpu.has_bfloat16() else "this CPU has no bfloat16 instructions"
        return None if cpu.has_vnni() else "this CPU's int8 kernels can overflow"

    def compile_graph(self, graph: OnnxGraph, options: CompileOptions) -> CompiledGraph:
        from oarlock.engines.onednn.compiled_graph import OneDnnGraph

        self._is_loaded = True
        return OneDnnGraph(graph, options)

    def load_library(self) -> None:
        from oarlock.engines.onednn.compilation import load_cpu_plugin

        load_cpu_plugin()

    def release_activations(self) -> None:
        if self._is_loaded:
            from oarlock.engines.onednn.compilation import release_activations

            release_activations()
