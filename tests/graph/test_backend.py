"""The helpers that rest on PyTensor's internals. After an upgrade, look here first."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.conditional import ifelse
from pytensor.graph.fg import FunctionGraph
from pytensor.raise_op import Assert
from pytensor.tensor.blockwise import Blockwise
from scipy import special, stats

import pmmle
from pmmle.graph.backend import compiling, models, tensors, ufuncs
from pmmle.graph.backend.assertions import guarded, unchecked
from pmmle.graph.backend.compiling import Compiled, evaluate
from pmmle.graph.backend.derivatives import Derivatives, compile_slopes
from pmmle.graph.backend.folding import fold
from pmmle.graph.backend.interpreter import Interpreter, can_interpret
from pmmle.graph.backend.precision import widened
from pmmle.graph.backend.rewrites import is_filled_with, rewritten, tidy
from pmmle.graph.backend.zeros import with_level_zeros

rng = np.random.default_rng(0)
X, AT = rng.normal(size=(8, 3)), np.array([0.2, 0.5, 1.5])
v = pt.vector("v", shape=(3,))


def run(output, at=AT):
    return Compiled([v], [output], [], "python").bind([])(np.asarray(at, float))[0]


def names_in(*outputs):
    return [tensors.operation_name(result) for result in tensors.computed_in(outputs)]


def test_reading_a_shape_is_not_reading_the_values():
    free = pt.vector()
    assert tensors.depends_on([pt.ones(free.shape)], [free])
    assert not tensors.reads([pt.ones(free.shape)], [free])
    assert tensors.reads([free + 1], [free])


def test_operations_go_by_the_names_that_are_looked_for():
    free = pt.vector()
    moved = [
        *(free[:, None], free.reshape((1, -1)), pt.specify_shape(free, 3), pt.alloc(free, 2, 3)),
        *(pt.join(0, free, free), pt.stack([free[0], free[1]]), pytensor.compile.ops.view_op(free)),
        *(free[1:], free[[0, 0, 2]], free.copy(), free.astype("int64")),
    ]
    assert set(map(tensors.operation_name, moved)) == tensors.REARRANGING
    compared = [v < 0, v <= 0, v > 0, v >= 0, pt.eq(v, 0), pt.neq(v, 0)]
    assert set(map(tensors.operation_name, compared)) == tensors.COMPARISONS
    assert v in tensors.through([v[::-1, None]], tensors.REARRANGING)
    assert v not in tensors.through([pt.exp(v)[::-1]], tensors.REARRANGING)


@pytest.mark.parametrize(("kind", "discrete"), [(pm.Poisson, True), (pm.Exponential, False)])
def test_discreteness_shows_through_wrappers(kind, discrete):
    wrapped = [
        pm.Truncated.dist(kind.dist(2), upper=5.0),
        pm.Censored.dist(kind.dist(2), lower=None, upper=5.0),
        pm.Mixture.dist([0.5, 0.5], [pm.Censored.dist(kind.dist(k), None, 5.0) for k in (1, 2)]),
    ]
    assert [tensors.is_discrete(rv) for rv in wrapped] == [discrete] * 3


def test_what_a_models_variables_are():
    with pm.Model() as model:
        known, data = pm.DiracDelta("known", 2.0), pm.Data("data", AT)
        scale = pm.HalfNormal("scale", known, default_transform=None)
        y = pm.Normal("y", data + X, scale)
    assert tensors.distribution_name(y) == "normal"
    assert tensors.parents_of(model, y.owner.inputs) == {scale}
    assert [tensors.is_constant(model, rv) for rv in (known, scale)] == [True, False]
    assert [tensors.is_shared_data(each) for each in (data, y.owner.inputs[0])] == [True, False]
    assert [tensors.is_random(each) for each in (y + 1, data + 1)] == [True, False]
    assert tensors.default_transform(scale).name == "log"
    assert_allclose(tensors.constants_in([pt.dot(X, v) + 1]), [X])


def test_variables_with_dims_become_plain_and_have_a_start():
    with pm.Model(coords={"k": range(3)}) as model:
        scale = pmd.HalfNormal("scale", 1, dims=("k",))
    named = tensors.like(scale, v)
    assert (named.type.dims, tensors.has_dims(tensors.plain(named))) == (("k",), False)
    assert_allclose(evaluate([tensors.plain(named * 2)], {v: AT})[0], 2 * AT)
    assert_allclose(models.initial_values(model, {"scale": AT})["scale"], AT)


def test_a_snapshot_keeps_the_data_and_initial_values_of_its_time():
    array, shared = np.ones(2), pytensor.shared(np.full(2, 10.0))
    with pm.Model() as model:
        data = pm.Data("data", np.full(2, 100.0))
        pm.Normal("a", initval=3.0)
        pm.Normal("b", data + shared + array)
        copy = models.snapshot(model)
        pm.set_data({"data": np.zeros(2)})
    array[:] = 0
    shared.set_value(np.zeros(2))
    start = models.initial_values(copy)
    assert {name: value.tolist() for name, value in start.items()} == {"a": 3, "b": [111, 111]}
    assert models.central_values(copy, {})["a"] == 0


def test_a_random_function_follows_the_generator_it_is_given():
    draw = compiling.model_function([v], [pm.Normal.dist(v, 0.01)], random=True)
    first, again, other = (draw({"v": AT}, np.random.default_rng(seed))[0] for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()
    assert_allclose(first, AT, atol=0.05)


def test_an_invalid_parameter_is_impossible_and_no_error():
    logp = pm.logp(pm.Normal.dist(0, v[0]), 1.0)
    assert evaluate([logp], {v: AT})[0] == pytest.approx(stats.norm(0, 0.2).logpdf(1))
    assert evaluate([logp], {v: -AT})[0] == -np.inf


def test_an_assertion_counts_only_in_the_branch_that_is_taken():
    checked = Assert()(v[1], v[1] > 0)
    term = guarded(ifelse(v[0] > 0, checked, v[2]), [v])
    assert [run(term, at) for at in ([1, 2, 3], [1, -2, 3], [-1, -2, 3])] == [2, -np.inf, 3]
    assert run(unchecked([checked])[0], -AT) == -0.5


def test_single_precision_is_widened():
    narrow = pt.exp(v.astype("float32") * np.float32(0.5)) + pt.log(pt.constant(np.int8(3)))
    assert_allclose(run(widened([narrow])[0]), np.exp(AT / 2) + np.log(3), rtol=1e-14)


def test_a_log_of_a_sigmoid_does_not_underflow():
    [stable] = compiling.stabilised([pt.log(pt.sigmoid(v))])
    assert_allclose(run(stable, [-800, 0, 40]), special.log_expit([-800.0, 0, 40]))


def test_a_log_of_zero_leaves_the_gradient_finite():
    [total] = with_level_zeros([pt.exp(pt.log(v * [0, 1, 2])).sum()], [v])
    assert_allclose(run(compiling.gradient_of(total, v)), [0, 1, 2])


def test_only_a_loop_asks_for_numba():
    loop = pytensor.scan(lambda x: x + 1, sequences=v, return_updates=False)
    assert [compiling.choose_backend(None, [each]) for each in (v + 1, loop)] == ["python", "numba"]
    assert not can_interpret(FunctionGraph([v], [loop]))
    with pytest.raises(pmmle.InputError, match="backend"):
        compiling.choose_backend("fortran", [v])


@pytest.mark.parametrize(
    ("operation", "reference"),
    [
        (pt.softplus, lambda x: np.logaddexp(0, x)),
        (lambda x: pt.log1mexp(-x), lambda x: np.log(-np.expm1(-x))),
        (pt.tri_gamma, lambda x: special.zeta(2, x)),
        (lambda x: pt.clip(x, 0.3, 1), lambda x: x.clip(0.3, 1)),
    ],
    ids=["softplus", "log1mexp", "trigamma", "clip"],
)
def test_operations_that_would_loop_get_a_numpy_function(operation, reference):
    graph = FunctionGraph([v], [operation(v)])
    assert graph.outputs[0].owner.op.nfunc_spec is None
    ufuncs.use_numpy.rewrite(graph)
    assert graph.outputs[0].owner.op.nfunc_spec is not None
    assert_allclose(run(operation(v)), reference(AT))


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("stack", [1, 8])
def test_stacks_of_triangular_systems(lower, stack):
    a = (np.tril if lower else np.triu)(np.random.default_rng(1).uniform(1, 2, (stack, 3, 3)))
    solved = pt.linalg.solve_triangular(a, X * v, lower=lower, b_ndim=1)
    assert_allclose(run(solved), np.linalg.solve(a, (X * AT)[..., None])[..., 0])


def test_a_sum_of_more_terms_than_numpy_takes():
    assert_allclose(evaluate([pt.add(*(k * v for k in range(70)))], {v: AT})[0], 35 * 69 * AT)


@pytest.mark.parametrize("checked", [False, True])
def test_no_result_shares_memory_with_an_input_or_another_result(checked):
    twice = pt.exp(v)
    results = Interpreter(FunctionGraph([v], [v, v[::-1], twice, twice]), checked)(AT)
    assert_allclose(results, [AT, AT[::-1], np.exp(AT), np.exp(AT)])
    assert not any(np.shares_memory(result, AT) for result in results)
    assert not np.shares_memory(*results[2:])


def test_tidying_drops_neutral_terms_and_known_shapes():
    [short] = tidy([pt.exp(v) * pt.ones_like(v) + pt.zeros(v.shape)])
    assert names_in(short) == ["Exp"]
    assert [is_filled_with(pt.zeros(3) * v, number) for number in (0, 1)] == [True, False]


def test_rewriting_leaves_the_original_graph_alone():
    old = pt.exp(v) + 1
    [new] = rewritten([old], lambda x: v if tensors.operation_name(x) == "Exp" else None)
    assert_allclose([run(new), run(old)], [AT + 1, np.exp(AT) + 1])


def test_folding_leaves_one_step_that_depends_on_the_direction():
    [folded] = fold([-(v * AT / 2 + v)], v)
    assert sum(tensors.depends_on([step], [v]) for step in tensors.computed_in([folded])) == 1
    assert_allclose(run(folded), -(AT**2 / 2 + AT))


def test_a_stack_of_directions_runs_without_a_loop():
    stack, outputs = compiling.batched([pt.dot(X, v)], v)
    outputs = tidy(outputs)
    assert not any(isinstance(op, Blockwise) for op in compiling.ops_in(outputs))
    assert_allclose(evaluate(outputs, {stack: X[:2]})[0], X[:2] @ X.T)


def test_derivatives_of_a_poisson_regression_on_two_data_sets():
    y = pt.vector("y", shape=(8,))
    eta, rate = pt.dot(X, v), np.exp(X @ AT)
    derivatives = Derivatives(v, [y * eta - pt.exp(eta)], [y], "python")
    for counts in np.arange(8.0), np.ones(8):
        value, gradient = derivatives.gradient.bind([counts])(AT)
        [information] = derivatives.information.bind([counts])(AT, np.eye(3))
        [scores] = derivatives.row_slopes.bind([counts])(AT, np.eye(3))
        assert value == pytest.approx(counts @ X @ AT - rate.sum())
        assert_allclose(gradient, (counts - rate) @ X)
        assert_allclose(information, X.T * rate @ X)
        assert_allclose(scores, X.T * (counts - rate), rtol=1e-13)


def test_a_whole_number_has_no_slope_and_a_constant_has_0():
    slopes = compile_slopes([v.astype("int64"), pt.ones(3)], v, []).bind([])(AT, np.eye(3))
    assert_allclose(slopes, [np.full((3, 3), np.nan), np.zeros((3, 3))])
