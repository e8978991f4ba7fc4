"""import-linter checks the layers of packages. This checks the files within them."""

import graphlib

import grimp


def test_no_files_import_each_other_in_a_cycle():
    graph = grimp.build_graph("oarlock", "oarlock_client", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # raises CycleError, which names the files
    assert order.index("oarlock.compiler.plan") < order.index("oarlock.runtime.interpreter")
