"""The claims can fail: break one formula of the package, and the claim that guards it notices."""

import inspect
import pkgutil
import textwrap

import pytest

from c2s_cvx.testing.claims import CLAIMS

PROBLEM = "convex.paper.problem.HierarchicalProblem"
TERM = "convex.objective.terms.BoundTerm"
GAP = "convex.certificate.gap"
PENALTY = "split.penalty.SplitPenalty"

# The claim, the function, a piece of its source, and what that piece becomes.
MUTANTS = [
    ("convexity", "convex.objective.terms.BoundTerm.value", "strength * size", "strength * size**0.99"),
    ("gradient", "losses.Squared.dual", "2.0", "2.001"),
    ("gradient", "losses.Logistic.dual", "-y * fitted", "-fitted"),
    ("lipschitz", f"{PROBLEM}.lipschitz", "3 *", "1.7 *"),
    ("lipschitz", f"{PROBLEM}.lipschitz", "** 0.5", "** -0.5"),
    ("lipschitz-tight", "convex.problem.Problem.lipschitz", "self.terms", "list(self.terms)[:2]"),
    ("lipschitz-tight", "convex.problem.Problem._squared_norm", "sqrt_weights * vector", "vector"),
    ("lipschitz-tight", "losses.Logistic.curvature", "np.square(1.0 + tail)", "(1.0 + tail)"),
    ("majorisation", "convex.problem.Problem._max_curvature", "return ", "return 0.99 * "),
    ("proximal-steps", "prox.soft_threshold", "-threshold", "-1.01 * threshold"),
    ("proximal-steps", "penalties.SumOfNorms.prox", "- self.thresholds", "- 0.99 * self.thresholds"),
    (
        "proximal-steps",
        "penalties.FeatureL2.summands",
        "np.sqrt(row_squares(np.asarray(W, float)))",
        "np.abs(W).max(axis=1)",
    ),
    ("proximal-steps", "convex.solvers.apg.proximal_step", "1 / rho", "2 / rho"),
    ("rate", "convex.solvers.apg.ProximalGradient.iterates", "4 * momentum**2", "4 * momentum"),
    ("rate", "convex.solvers.apg.ProximalGradient.iterates", "rho / 2 *", "rho *"),
    ("weak-duality", f"{GAP}.feasible_shrink", "1.0 / worst", "1.01 / worst"),
    ("weak-duality", f"{GAP}.ridge_conjugate", "/ 4 *", "/ 4.1 *"),
    ("weak-duality", "losses.Squared.mismatch", "np.square", "0.99 * np.square"),
    ("weak-duality", "losses.Logistic.mismatch", "return wrong", "return 0.99 * wrong"),
    ("weak-duality", f"{GAP}.worst_sizes", "term.unscaled(", "("),
    ("weak-duality", f"{GAP}.overshoot", "+ penalty.dual_norm_within(worst_sizes(term, 0 * G, E))", "* 0.99"),
    ("weak-duality", "losses.Huber.admissible", "2.0 * self._clipped(0.5 * dual)", "dual"),
    ("strong-duality", f"{GAP}.settle", "gap, dual, error", "1e-3 * gap, dual, error"),
    ("gap-bounds-error", f"{GAP}.settle", "gap, dual, error", "0.99 * gap, dual, error"),
    ("lambda-max", f"{TERM}.dual_norm", "return self.penalty", "return 1.00001 * self.penalty"),
    ("lambda-max", f"{TERM}.dual_norm", "return self.penalty", "return 0.99999 * self.penalty"),
    ("lambda-max", f"{TERM}.dual_norm", "self.unscaled(G)", "G"),
    ("lambda-max", f"{TERM}.dual_norm", "if self.nonnegative", "if False"),
    ("redundancy", "penalties.FeatureL2.summands", "return ", "return 1.1 * "),
    ("lemma-1", "penalties.L1.summands", ".ravel()", ".ravel() ** 1.01"),
    ("lemma-2", "theory.chi_square_tail", "2 * math.pi", "2.5 * math.pi"),
    ("lemma-2", "theory.chi_square_tail", "-Z / 2", "-Z / 1.9"),
    ("lemma-3", "theory._quadratic_level", "2 * x *", "x *"),
    ("lemma-3", "theory.corrected_alpha", "return 2 *", "return 1.7 *"),
    ("lemma-3", "theory.paper_lambdas", "n_tasks + t", "n_tasks + t / 2"),
    ("lemma-3", "theory.paper_lambdas", "problem.n_tasks * alpha", "alpha / 2"),
    ("corrected-lambdas", "theory.corrected_lambdas", "common = 2 *", "common = 1.5 *"),
    ("corrected-lambdas", "theory.corrected_lambdas", "math.sqrt(attribute)", "math.sqrt(attribute / 2)"),
    ("corrected-lambdas", "theory.corrected_lambdas", "math.sqrt(user)", "math.sqrt(user / 2)"),
    (
        "oracle-inequality",
        f"{PROBLEM}.lambda_max",
        "self._levels.values()",
        "np.full(3, 0.1) * [*self._levels.values()]",
    ),
    ("theorem-1", "theory.paper_bounds", "[0, 1, 2]", "[0, 1, 1]"),
    ("theorem-1", "theory.paper_bounds", "zeta**2", "zeta"),
    ("theorem-1", "theory.paper_bounds", "(beta + 1)", "beta"),
    (
        "theorem-1-cone",
        f"{PROBLEM}.lambda_max",
        "self._levels.values()",
        "np.full(3, 0.1) * [*self._levels.values()]",
    ),
    ("assumption-1", "theory.prediction_bound", "return ", "return 0.99 * "),
    ("remark-1", "theory.column_norms", "np.sqrt(", "np.sqrt(0.99 * "),
    ("remark-1", "theory.paper_bounds", "2 * (beta", "1.9 * (beta"),
    ("split-equation-4", f"{PENALTY}.best_B", "p * self.lambda1", "q * self.lambda1"),
    ("split-equation-6", f"{PENALTY}.mu", "4 * mu2", "4.1 * mu2"),
    ("split-equation-12", f"{PENALTY}.gamma", "self.lambda1 / q", "self.lambda1 / p"),
    ("split-equation-12", f"{PENALTY}.r", "self.p * self.q", "self.q * self.q"),
    ("split-equation-13", f"{PENALTY}.best_B", "1 / (p + q)", "1 / (2 * q)"),
    ("split-equation-18", f"{PENALTY}.best_rho", "self.q", "self.p"),
    ("split-balance", f"{PENALTY}.balance", "self.r + 2", "self.r + 2.1"),
    ("split-balance", f"{PENALTY}.combined", "self.eta**0.5", "self.eta"),
    ("split-proximal-step", "prox.norm_power_threshold", "counts * threshold", "threshold"),
    ("split-similarity", "split.similarity.similarity", "np.square(D)", "np.square(C)"),
    ("split-theorem-1", f"{PENALTY}.gamma", "return (p + q)", "return 2 * p"),
    ("split-theorem-2", f"{PENALTY}.mu", "4 * mu2", "2 * mu2"),
    ("split-theorem-3", f"{PENALTY}.mu", "(2 * self.p)", "(self.p + self.q)"),
    ("split-global-optima", f"{PENALTY}.gamma", "self.lambda2 / p", "self.lambda2 / q"),
    ("split-stationary-points", f"{PENALTY}.mu", "(2 * self.p)", "(self.p + self.q)"),
    ("split-convexity", f"{PENALTY}.terms", "np.abs(A) ** self.p", "np.abs(A) ** (self.p / 2)"),
    ("split-smoothness", "losses.Hinge.dual", "< 1.0", "< 0.0"),
    ("split-smoothness", "losses.Logistic.dual", "-y * fitted", "-2 * y * fitted"),
    ("split-duality", "split.subproblems.FitSubproblem._penalty_gap", "4 * self.weight", "4.1 * self.weight"),
    ("split-duality", "losses.Hinge.mismatch", "return ", "return 0.5 * "),
    ("split-closed-form-H", "split.subproblems.FitSubproblem.__init__", "problem.eta", "1.1 * problem.eta"),
    ("split-proposition-1", f"{PENALTY}.best_B", "p * self.lambda1", "q * self.lambda1"),
]

SUMS = {
    "l1": "L1",
    "feature-l2": "FeatureL2",
    "group-l2": "GroupL2",
    "block-l2": "BlockL2",
    "feature-max": "FeatureMax",
}
for prefix, kind in SUMS.items():
    MUTANTS += [
        (f"{prefix}-norm", f"penalties.{kind}.summands", "return ", "return 1.001 * "),
        (f"{prefix}-dual-norm", f"penalties.{kind}.dual_norm", "np.divide(sizes", "np.multiply(sizes"),
        (f"{prefix}-prox", f"penalties.{kind}.thresholds", "* self.weights", "* self.weights**2"),
        (f"{prefix}-zero", f"penalties.{kind}.dual_summands", "return ", "return 1.000001 * "),
        (f"{prefix}-expression", f"penalties.{kind}._summand_expressions", "return ", "return 0.999 * "),
    ]
MUTANTS += [
    ("feature-l2-expression", "penalties.FeatureL2._summand_expressions", "W, 2,", "W, 1,"),
    ("block-l2-norm", "penalties.BlockL2.summands", "row_squares(W)", "np.abs(W).sum(axis=1) ** 2"),
    ("feature-max-dual-norm", "penalties.FeatureMax.dual_summands", ".sum(", ".max("),
    ("feature-max-prox", "penalties.FeatureMax.prox", "(threshold)", "(0.99 * threshold)"),
    ("nuclear-norm", "penalties.Nuclear.norm", ".sum()", ".max()"),
    ("nuclear-dual-norm", "penalties.Nuclear.dual_norm", "[0]", "[-1]"),
    ("nuclear-dual-norm", "penalties.Nuclear.dual_norm_within", "return ", "return 0.5 * "),
    ("nuclear-prox", "penalties.Nuclear.prox", "- threshold", "- 0.99 * threshold"),
    ("nuclear-zero", "penalties.Nuclear.prox", "> threshold", "> 1.000001 * threshold"),
    ("nuclear-expression", "penalties.Nuclear.expression", "cp.normNuc(W)", 'cp.norm(W, "fro")'),
    ("l1-term", f"{TERM}.shrink", "np.maximum(Z, 0.0)", "np.abs(Z)"),
    ("feature-l2-term", f"{TERM}.prox", "2.0 * step", "step"),
    (
        "group-l2-term",
        f"{TERM}.prox",
        "self.unscaled(self.shrink(self.scaled(Z), step))",
        "self.shrink(Z, step)",
    ),
    ("block-l2-term", f"{TERM}.value", "self.ridge *", "1.001 * self.ridge *"),
    ("feature-max-term", f"{GAP}.worst_sizes", "term.nonnegative", "False"),
    ("nuclear-term", f"{GAP}.ridge_conjugate", "term.unscaled(G)", "G"),
    ("squared-value", "losses.Squared.values", "return ", "return 0.5 * "),
    ("squared-slope", "losses.Squared.dual", "2.0", "2.001"),
    ("squared-slope", "losses.Squared.steepest", "* radius", "* radius / 2"),
    ("squared-curvature", "losses.Squared.curvature", "2.0", "1.999"),
    ("squared-conjugate", "losses.Squared.mismatch", "0.5", "0.501"),
    ("squared-expression", "losses.Squared.expression", "np.sqrt(weights)", "weights"),
    ("squared-escape", "losses.Squared.escape", "return None", "return np.sign(y)"),
    ("logistic-value", "losses.Logistic.values", "-y *", "y *"),
    ("logistic-slope", "losses.Logistic.dual", "-y * fitted", "-1.001 * y * fitted"),
    ("logistic-curvature", "losses.Logistic.divergence", "0.5 *", "0.51 *"),
    ("logistic-conjugate", "losses.Logistic.admissible", "1.0)", "0.999)"),
    ("logistic-expression", "losses.Logistic.expression", "-cp.multiply", "cp.multiply"),
    ("logistic-escape", "losses.Logistic.escape", "return y", "return -y"),
    ("huber-value", "losses.Huber.values", "residual - clipped", "residual - 0.999 * clipped"),
    ("huber-slope", "losses.Huber.dual", "self._clipped(y - fitted)", "np.clip(y - fitted, -1, 1)"),
    ("huber-curvature", "losses.Huber.curvature", "2.0, 0.0", "2.0, 0.001"),
    ("huber-curvature", "losses.Huber.divergence", "- change", "+ change"),
    ("huber-conjugate", "losses.Huber.admissible", "2.0 * self._clipped(0.5 * dual)", "self._clipped(dual)"),
    ("huber-conjugate", "losses.Huber.mobility", "2.0 * self", "2.001 * self"),
    ("huber-expression", "losses.Huber.expression", ", self.threshold", ""),
    ("huber-escape", "losses.Huber.escape", "return None", "return np.sign(y)"),
    ("poisson-value", "losses.Poisson.values", "(1.0 + excess)", "excess"),
    ("poisson-slope", "losses.Poisson.steepest", "fitted + radius", "fitted"),
    ("poisson-curvature", "losses.Poisson.curvature", "_exp(fitted)", "1.001 * _exp(fitted)"),
    ("poisson-conjugate", "losses.Poisson.mismatch", "y - dual", "y - 0.999 * dual"),
    ("poisson-expression", "losses.Poisson.expression", " - y, weights", ", weights"),
    ("poisson-escape", "losses.Poisson.escape", "y == 0", "y <= 1"),
    ("hinge-value", "losses.Hinge.values", "1.0 -", "1.001 -"),
    ("hinge-slope", "losses.Hinge.steepest", "- radius", "+ radius"),
    ("hinge-conjugate", "losses.Hinge.mismatch", "return ", "return 0.999 * "),
    ("hinge-expression", "losses.Hinge.expression", "cp.pos", "cp.abs"),
    ("hinge-escape", "losses.Hinge.escape", "return None", "return y"),
]


def mutate(monkeypatch, path, old, new):
    """Swap the function's code, so that every module that has imported it runs the mutant."""
    function = pkgutil.resolve_name(f"c2s_cvx.{path}")
    function = getattr(function, "fget", None) or getattr(function, "func", function)
    source = textwrap.dedent(inspect.getsource(function))
    assert old in source, f"{path} has changed: choose another piece of it to break"
    # Within a class, so that a method keeps the cell that `super()` needs.
    source = "class Home:\n" + textwrap.indent(source.replace(old, new, 1), " ")
    code = compile(source, path, "exec")
    for name in ("Home", function.__name__):
        code = next(part for part in code.co_consts if getattr(part, "co_name", None) == name)
    monkeypatch.setattr(function, "__code__", code)


@pytest.mark.parametrize(("name", "path", "old", "new"), MUTANTS)
def test_the_claim_catches_the_mutant(monkeypatch, name, path, old, new):
    mutate(monkeypatch, path, old, new)
    result = CLAIMS[name].verify(shrink=False)
    assert not result.passed
    # A comparison must catch it, or a solver's certificate: a mutant that merely crashes shows nothing.
    assert result.failure.startswith((str(result.worst), "ConvergenceWarning")), result.failure


def test_every_claim_has_a_mutant():
    assert {name for name, *_ in MUTANTS} == set(CLAIMS)
