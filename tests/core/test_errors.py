import pytest

from lightning_cohort.core.errors import OutOfMemory, on_out_of_memory


@pytest.mark.parametrize(
    "message",
    [
        "CUDA out of memory. Tried to allocate 2.00 GiB",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
    ],
)
def test_each_librarys_failed_allocation_is_out_of_memory(message):
    with pytest.raises(OutOfMemory, match="while sampling"), on_out_of_memory("sampling", ""):
        raise RuntimeError(message)


def test_another_cublas_error_is_not():
    with pytest.raises(RuntimeError, match="EXECUTION"), on_out_of_memory("sampling", ""):
        raise RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED")
