"""`python -m c2s_cvx` is the `c2s-cvx` command."""

from c2s_cvx.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
