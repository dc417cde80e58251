"""A formula's text as a list of terms. Bambi's `formulae` parses it and expands it, and nothing in it is run."""

from collections.abc import Iterable
from copy import copy
from typing import NamedTuple

from formulae import expr, terms
from formulae.parser import ParseError, Parser
from formulae.resolver import Resolver, ResolverError
from formulae.scanner import ScanError, Scanner
from formulae.terms.call_resolver import (
    CallResolver,
    CallResolverError,
    LazyCall,
    LazyOperator,
    LazyValue,
    LazyVariable,
)

from rqr_jax.zoo.formula.expressions import Call, Constant, Expression, Name, call, names_in

INTERCEPT = "Intercept"

_MOST_CHARACTERS = 20_000
_SYNONYMS = {"factor": "C", "te": "s", "cc": "s", "standardize": "scale"}
# Besides its own errors, formulae lets these through for text such as "y ~ `x" or "y ~ (1 | g):x".
_SYNTAX_ERRORS = (ScanError, ParseError, ResolverError, CallResolverError)
_STUMBLES = (AttributeError, IndexError, TypeError, ValueError, RecursionError)
_HINTS = {
    "^": " Write a power as I(x**2).",
    "||": " A group's terms are always correlated, so write one bar.",
    "~.": " Name each column.",
}


class WrittenTerm(NamedTuple):
    """A product of ``factors``. The intercept has none."""

    name: str
    factors: tuple[Expression, ...]


class WrittenGroups(NamedTuple):
    """The ``terms`` vary among the levels of the ``grouping``'s combinations."""

    grouping: WrittenTerm
    terms: tuple[WrittenTerm, ...]

    @property
    def name(self) -> str:
        parts = [term.name for term in self.terms if term.factors]
        return f"({' + '.join(['1' if len(parts) < len(self.terms) else '0', *parts])} | {self.grouping.name})"


class WrittenFormula(NamedTuple):
    response: Expression | None
    terms: tuple[WrittenTerm, ...]
    groups: tuple[WrittenGroups, ...]

    @property
    def names(self) -> list[str]:
        """The columns on its right."""
        every = [*self.terms, *(term for own in self.groups for term in (*own.terms, own.grouping))]
        return names_in(*(factor for term in every for factor in term.factors))


def _expression(lazy: object) -> Expression:
    if isinstance(lazy, LazyVariable):
        return Name(lazy.name)
    if isinstance(lazy, LazyValue):
        return Constant(lazy.value)
    if isinstance(lazy, LazyOperator):
        parts = [_expression(part) for part in lazy.args]
        if len(parts) == 2:
            return call(lazy.symbol, *parts)
        return parts[0] if lazy.symbol == "+" else call("*", Constant(-1), parts[0])
    assert isinstance(lazy, LazyCall)
    function = lazy.callee.removeprefix("np.").removeprefix("numpy.")
    options = {name: _expression(value) for name, value in lazy.kwargs.items()}
    if function == "cc":
        options["bs"] = Constant("cc")
    return Call(_SYNONYMS.get(function, function), arguments=tuple(map(_expression, lazy.args)), options=options)


def _is_operation(node: object, kind: str) -> bool:
    return isinstance(node, expr.Binary) and node.operator.kind == kind


class _Arithmetic(CallResolver):
    """With powers read as in R and Python. formulae takes ``-x**2`` for ``(-x)**2``, and ``a**b**c`` from the left."""

    def visitBinaryExpr(self, node: expr.Binary) -> object:
        left = node.left
        if _is_operation(node, "STAR_STAR") and (isinstance(left, expr.Unary) or _is_operation(left, "STAR_STAR")):
            regrouped = copy(left)
            regrouped.right = expr.Binary(left.right, node.operator, node.right)
            return regrouped.accept(self)
        return super().visitBinaryExpr(node)


class _Expander(Resolver):
    """Expands a formula with each factor as a plain name, since formulae fails to compare calls such as s(log(x))."""

    def __init__(self, tree: expr.Binary) -> None:
        super().__init__(tree)
        self._factors: dict[str, Expression] = {}

    def _named(self, node: object) -> terms.Term:
        factor = _expression(_Arithmetic(node).resolve())
        self._factors[repr(factor)] = factor
        return terms.Term(terms.Variable(repr(factor)))

    visitCallExpr = visitQuotedNameExpr = _named

    def visitVariableExpr(self, node: expr.Variable) -> terms.Term:
        if node.level is not None:
            raise ParseError(f"Write I({node.name.lexeme} == {node.level.value!r}) for one level")
        return self._named(node)

    def visitBinaryExpr(self, node: expr.Binary) -> object:
        # formulae would put the intercept back.
        if _is_operation(node, "PIPE") and _is_operation(node.left, "MINUS") and node.left.right == expr.Literal(1):
            raise ParseError("Write (0 + x | group) for slopes with no intercept")
        return super().visitBinaryExpr(node)

    def visitLiteralExpr(self, node: expr.Literal) -> object:
        if isinstance(node.value, str):
            raise ParseError(f"Write a column's name in backticks, as `{node.value}`, and not in quotes")
        return super().visitLiteralExpr(node)

    def written(self, term: object) -> WrittenTerm:
        names = [component.name for component in term.components] if isinstance(term, terms.Term) else []
        for name in names:
            if name not in self._factors:
                raise ParseError(f"{name} is no term. Write arithmetic inside I(...)")
        factors = tuple(self._factors[name] for name in names)
        return WrittenTerm(name=":".join(map(str, factors)) or INTERCEPT, factors=factors)


def _distinct(written: Iterable[WrittenTerm]) -> tuple[WrittenTerm, ...]:
    """Main effects first, as their interactions' contrasts depend on them."""
    by_factors = {frozenset(map(str, term.factors)): term for term in written}
    return tuple(sorted(by_factors.values(), key=lambda term: len(term.factors)))


def _described(text: str) -> WrittenFormula:
    # `formulae.model_description` would drop whatever follows the first complete expression.
    parser = Parser(Scanner(text).scan())
    tree = parser.parse()
    if not parser.at_end():
        raise ParseError(f"It should end before {parser.peek().lexeme!r}. Put a name that has spaces in backticks")
    expander = _Expander(tree)
    resolved = expander.resolve()
    model = resolved if isinstance(resolved, terms.Model) else terms.Model(resolved)
    varying = [(expander.written(term.factor), expander.written(term.expr)) for term in model.group_terms]
    groups = (
        WrittenGroups(grouping=grouping, terms=_distinct(term for own, term in varying if own == grouping))
        for grouping in _distinct(grouping for grouping, _ in varying)
    )
    response = None if model.response is None else expander.written(model.response.term).factors[0]
    common = (expander.written(term) for term in model.common_terms if not isinstance(term, terms.NegatedIntercept))
    return WrittenFormula(response=response, terms=_distinct(common), groups=tuple(groups))


def parsed(argument: str, text: object) -> WrittenFormula:
    """``argument`` names the formula in an error."""
    if not isinstance(text, str) or not 0 < len(text.strip()) <= _MOST_CHARACTERS:
        raise ValueError(f"{argument} must be text of up to {_MOST_CHARACTERS:,} characters; got {text!r:.100}.")
    try:
        return _described(text.strip().removeprefix("~"))
    except (*_SYNTAX_ERRORS, *_STUMBLES) as error:
        cause = f": {str(error).rstrip('.')}" if isinstance(error, _SYNTAX_ERRORS) else ""
        hint = next((hint for sign, hint in _HINTS.items() if sign in text.replace(" ", "")), "")
        raise ValueError(f"{argument} {text!r} cannot be read{cause}.{hint}") from None
