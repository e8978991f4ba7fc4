"""The ONNX Runtime engine's declaration."""

from oarlock.engines.base import CompiledGraph, CompileOptions, Engine, EngineCosts
from oarlock.engines.registry import register_engine
from oarlock.program.graph_signature import GraphSignature
from oarlock.program.onnx_graph import OnnxGraph


@register_engine
class OrtEngine(Engine):
    name = "onnxruntime"
    costs = EngineCosts(call_seconds=5e-6, new_shape_seconds=0.0)
    is_reference = True

    _is_loaded = False

    def supports_graph(self, signature: GraphSignature) -> bool:
        return True  # lowerings emit only what it can compute

    def compile_graph(self, graph: OnnxGraph, options: CompileOptions) -> CompiledGraph:
        from oarlock.engines.ort.compiled_graph import OrtGraph

        self._is_loaded = True
        return OrtGraph(graph, options)

    def release_memory(self) -> None:
        if self._is_loaded:
            from oarlock.engines.ort.compiled_graph import shrink_arena

            shrink_arena()
