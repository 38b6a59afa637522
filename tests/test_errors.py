from unittest.mock import Mock

import pytest
import torch

from ltta.errors import is_out_of_memory_error


def test_failed_torch_allocation_is_out_of_memory():
    with pytest.raises(RuntimeError) as error_info:
        torch.empty(2**60, dtype=torch.uint8)

    assert is_out_of_memory_error(error_info.value)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (MemoryError(), True),
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), True),
        (RuntimeError("MPS backend out of memory (MPS allocated: 17.5 GB)"), True),
        (RuntimeError("Exception from cpu_memory.cpp:\nFailed to allocate 1024 bytes of memory"), True),
        (RuntimeError("can't start new thread"), True),
        (RuntimeError("The tensor has a non-zero number of elements, but its data is not allocated yet."), False),
        (RuntimeError("Placeholder storage has not been allocated on MPS device!"), False),
        (RuntimeError("Cannot allocate a slot to class 3"), False),
        (ValueError("CUDA out of memory"), False),
    ],
)
def test_is_out_of_memory_error_matches_only_allocators(error, expected):
    assert is_out_of_memory_error(error) == expected


def test_cli_reports_message_of_allocator(run_cli, monkeypatch):
    error = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
    monkeypatch.setattr("ltta.cli.data.run_command", Mock(side_effect=error))

    exit_code, output = run_cli("data")

    assert exit_code == 1
    assert "Out of memory" in output
    assert "2.00 GiB" in output


def test_cli_keeps_traceback_of_other_runtime_errors(run_cli, monkeypatch):
    monkeypatch.setattr("ltta.cli.data.run_command", Mock(side_effect=RuntimeError("data is not allocated yet")))

    with pytest.raises(RuntimeError, match="not allocated yet"):
        run_cli("data")
