"""The CPU kernels compile for processors other than this one."""

import re

import llvmlite.binding as llvm
import pytest

from depthcast.splat.awkward import awkward_scene
from depthcast.splat.cpu import blend, project
from depthcast.splat.cpu.engine import CpuOptimiser
from depthcast.splat.layout import objective_of

KERNELS = project.project_and_bin, blend.blend_tiles, project.gather_gradients, project.adam_step


def assembly_of(kernel, triple, processor):
    (compiled,) = kernel.overloads.values()
    # `inspect_llvm` gives nothing for a kernel from the cache, which does keep this module.
    module = llvm.parse_bitcode(compiled.library._get_module_for_linking().as_bitcode())
    assert not [f.name for f in module.functions if re.match(r"llvm\.(x86|aarch64)\.", f.name)]
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu=processor)
    module.triple, module.data_layout = triple, str(machine.target_data)
    return machine.emit_assembly(module)


@pytest.mark.parametrize(
    ("triple", "processor", "vector_multiply", "too_new"),
    [
        ("x86_64-unknown-linux-gnu", "x86-64", r"\smulps\s", r"%ymm|\sroundps\s"),
        ("aarch64-unknown-linux-gnu", "generic", r"fmul\s+v\d+\.4s", r"\sz\d+\.s"),
    ],
)
def test_the_kernels_compile_to_vector_instructions(triple, processor, vector_multiply, too_new):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    gaussians, views = awkward_scene(0, 5)
    CpuOptimiser(gaussians, objective_of(views)).run(1)
    for kernel in KERNELS:
        assembly = assembly_of(kernel, triple, processor)
        assert re.search(vector_multiply, assembly)
        assert not re.search(too_new, assembly)
