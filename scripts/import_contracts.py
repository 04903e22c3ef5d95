"""Contract types for import-linter. pyproject.toml configures them."""

import sys
from graphlib import CycleError, TopologicalSorter

from importlinter import Contract, ContractCheck, fields, output


class _ViolationListContract(Contract):
    def render_broken_contract(self, check):
        for violation in check.metadata["violations"]:
            output.print_error(" -> ".join(violation))


class AllowListContract(_ViolationListContract):
    """`entry_module` imports, directly or indirectly, only the standard library and `allowed_packages`."""

    entry_module = fields.StringField()
    allowed_packages = fields.ListField(subfield=fields.StringField())

    def check(self, graph, verbose):
        prefixes = tuple(f"{package}." for package in [*self.allowed_packages, *sys.stdlib_module_names])
        violations = [
            graph.find_shortest_chain(self.entry_module, module)
            for module in sorted(graph.find_upstream_modules(self.entry_module))
            if not f"{module}.".startswith(prefixes)
        ]
        return ContractCheck(kept=not violations, metadata={"violations": violations})


class AcyclicContract(_ViolationListContract):
    """No module imports itself indirectly. Imports inside functions count."""

    def check(self, graph, verbose):
        importers = {module: graph.find_modules_that_directly_import(module) for module in graph.modules}
        try:
            TopologicalSorter(importers).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"violations": [error.args[1]]})
        return ContractCheck(kept=True)
