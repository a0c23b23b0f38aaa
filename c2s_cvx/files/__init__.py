"""Reading and writing problems, answers and named arrays."""

from c2s_cvx.files.answers import load_answer, save_answer
from c2s_cvx.files.arrays import read_arrays, write_arrays
from c2s_cvx.files.problems import load_problem, save_problem

__all__ = ["load_answer", "load_problem", "read_arrays", "save_answer", "save_problem", "write_arrays"]
