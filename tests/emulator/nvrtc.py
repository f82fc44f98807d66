"""Compile the back end's C++ for real GPUs, as CuPy would. NVRTC needs no driver."""

import io

from cupy.cuda import compiler

from gpu_seg.backends.cuda.compiler import OPTIONS, read_prelude


def compile_for(code, name, architecture):
    """The machine code, and ptxas's report."""
    options = (
        *OPTIONS,
        "-ftz=true",
        "--device-as-default-execution-space",
        f"-arch=sm_{architecture}",
        "--ptxas-options=-v",
    )
    report = io.StringIO()
    program = compiler._NVRTCProgram(read_prelude() + code, name_expressions=[name], method="cubin")
    cubin, _ = program.compile(options, report)
    return cubin, report.getvalue()
