"""The parser of rules. It converts the syntax tree from `ast.parse`, and never executes the text."""

import ast
import math
import re
import warnings
from functools import reduce
from itertools import pairwise

import numpy as np

from bbo_env.errors import InputError, make_unknown_name_error
from bbo_env.schema import Percent, parse_percent
from bbo_env.space import Level, Space, list_declared_numbers
from bbo_env.space.constraints.dimensions import pair_numbers_with_factors
from bbo_env.space.constraints.expressions import (
    BooleanOp,
    ComparisonCondition,
    Condition,
    Expression,
    Membership,
)

MAX_CHARACTERS = 5000
MAX_OPERATIONS = 300

_SYMBOLS = {"≤": "<=", "≥": ">=", "≠": "!=", "\u2212": "-", "\u00d7": "*", "^": "**", "=": "==", "<>": "!="}
_KEYWORDS = {"and": "and", "or": "or", "not": "not", "in": "in", "true": "True", "false": "False"}
_QUOTED = "'[^']*'|\"[^\"]*\"|[\u2018\u201c][^\u2019\u201d]*[\u2019\u201d]"
_PERCENT = r"(?<![\w.])[\d.]+(?:[eE][-+]?\d+)? ?%"
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_RELATIONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_NEGATED_RELATIONS = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_ZERO = Expression("number", (0.0,))


def parse_rule(text: str, space: Space) -> Condition:
    """Parse a rule over the factors of `space`. Raise `InputError` if it is invalid."""
    return _run_parser(_RuleParser(space), text)


def list_rule_numbers(text: str, space: Space) -> list[tuple[str, float]]:
    """Return (factor, number) for each number that the rule adds to or compares with a factor."""
    parser = _RuleParser(space)
    _run_parser(parser, text)
    return parser.numbers


def _run_parser(parser: _RuleParser, text: str) -> Condition:
    if not isinstance(text, str) or len(text) > MAX_CHARACTERS:
        raise InputError(
            f"A rule must be a string of at most {MAX_CHARACTERS:,} characters: got {text!r:.60}."
        )
    try:
        return parser.parse_text(text)
    except InputError as error:
        raise InputError(f"Rule {text!r}: {error}") from None
    except SyntaxError, ValueError, KeyError, OverflowError, RecursionError, MemoryError:
        raise InputError(
            f"Rule {text!r} is not a comparison of factors, like 'a + b == 1', 'a * b <= 24', "
            "'nonzero(a, b, c) <= 2' or \"solvent != 'water' or temp < 100\"."
        ) from None


def _make_categorical_error(name: str) -> InputError:
    return InputError(f"{name!r} is categorical, so compare it with == or != and a level.")


class _RuleParser:
    """Converts a rule to negation normal form. Unsupported syntax raises `ValueError` or `KeyError`."""

    def __init__(self, space: Space) -> None:
        self._factors = space.factors
        self._declarations = space.declarations
        self._names_by_placeholder = {f"_factor{index}_": name for index, name in enumerate(space.factors)}
        self.numbers: list[tuple[str, float]] = []

    def parse_text(self, text: str) -> Condition:
        """Return the condition for `text`, and append the numbers that have a factor's unit to `numbers`."""
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(self._to_python_source(text), mode="eval").body
        if sum(isinstance(node, ast.operator | ast.Name) for node in ast.walk(tree)) > 2 * MAX_OPERATIONS:
            raise InputError(f"it has more than {MAX_OPERATIONS} operations.")
        return self._parse_condition(tree, negated=False)

    def _to_python_source(self, text: str) -> str:
        """Normalise operators, and replace factor names, which may contain any symbol, with placeholders."""
        placeholders = {name: placeholder for placeholder, name in self._names_by_placeholder.items()}
        names = "|".join(map(re.escape, sorted(placeholders, key=len, reverse=True)))  # longest match first
        tokens = rf"(?<![\w.])(?P<name>{names})(?!\w)|(?P<quoted>{_QUOTED})|(?P<percent>{_PERCENT})"
        tokens += r"|[<>=!]=|<>|\w+|."

        def translate_token(match: re.Match[str]) -> str:
            token = match[0]
            if match["name"]:
                return placeholders[token]
            if match["quoted"]:
                return repr(token[1:-1])
            if match["percent"]:
                return repr(token)
            if token == "#":  # Python would ignore the rest of the rule as a comment
                raise ValueError
            return _SYMBOLS.get(token) or _KEYWORDS.get(token.lower()) or token.replace("\n", " ")

        return re.sub(tokens, translate_token, text, flags=re.DOTALL).strip()

    def _parse_condition(self, node: ast.expr, *, negated: bool) -> Condition:
        """Return the condition for `node`, or its negation by De Morgan's laws."""
        match node:
            case ast.BoolOp(op=operator, values=children):
                operands = tuple(self._parse_condition(child, negated=negated) for child in children)
                return BooleanOp(operands, is_conjunction=isinstance(operator, ast.And) != negated)
            case ast.UnaryOp(op=ast.Not(), operand=child):
                return self._parse_condition(child, negated=not negated)
            case ast.Compare(
                ops=[ast.In() | ast.NotIn() as operator], comparators=[ast.Tuple() | ast.List() as collection]
            ):
                if not collection.elts:
                    raise ValueError
                is_exclusion = isinstance(operator, ast.NotIn) != negated
                operands = tuple(
                    self._parse_comparison(node.left, "==", element, negated=is_exclusion)
                    for element in collection.elts
                )
                return BooleanOp(operands, is_conjunction=is_exclusion)
            case ast.Compare(left=first, ops=operators, comparators=others):
                operands = tuple(
                    self._parse_comparison(left, _RELATIONS[type(operator)], right, negated=negated)
                    for (left, right), operator in zip(pairwise([first, *others]), operators, strict=True)
                )
                return BooleanOp(operands, is_conjunction=not negated)
            case ast.Name() if self._get_categorical_name(node):
                return self._parse_comparison(node, "==", ast.Constant(True), negated=negated)
        raise ValueError

    def _parse_comparison(
        self, left: ast.expr, relation: str, right: ast.expr, *, negated: bool
    ) -> Condition:
        relation = _NEGATED_RELATIONS[relation] if negated else relation
        for side, other_side in [(left, right), (right, left)]:
            if name := self._get_categorical_name(side):
                if relation not in ("==", "!="):
                    raise _make_categorical_error(name)
                return self._parse_categorical_comparison(name, other_side, is_equal=relation == "==")
        a, b = self._parse_expression(left), self._parse_expression(right)
        if not a.list_factors() + b.list_factors():
            raise ValueError
        self._record_numbers(Expression("-", (a, b)))
        if relation == "!=":
            operands = (ComparisonCondition(a, "<", b), ComparisonCondition(b, "<", a))
            return BooleanOp(operands, is_conjunction=False)
        if relation.startswith(">"):
            return ComparisonCondition(b, relation.replace(">", "<"), a)
        return ComparisonCondition(a, relation, b)

    def _record_numbers(self, difference: Expression) -> None:
        """Record the numbers that have a factor's unit. Reject a percentage without a percent factor."""
        for number, names in pair_numbers_with_factors(difference):
            self.numbers += [(name, number) for name in names]
            if not isinstance(number, Percent) or not number:
                continue
            fractions = [name for name in names if not self._is_percent_compatible(name)]
            if fractions or not names:
                cause = (
                    f"the range of {fractions[0]!r} is not" if fractions else "a ratio or coefficient is not"
                )
                raise InputError(
                    f"{number:g}% is in percent, but {cause}. For a fraction, write {number / 100:g}."
                )

    def _is_percent_compatible(self, name: str) -> bool:
        numbers = list_declared_numbers(self._declarations[name])
        return not any(numbers) or any(isinstance(number, Percent) or abs(number) > 1 for number in numbers)

    def _parse_categorical_comparison(self, name: str, node: ast.expr, *, is_equal: bool) -> Condition:
        """Compare the categorical factor `name` with `node`: a level, or another categorical factor."""
        factor = self._factors[name]
        levels = factor.values or ()
        if other_name := self._get_categorical_name(node):
            cases = []
            for index, level in enumerate(levels):
                has_level = Membership(name, np.arange(len(levels)) == index)
                other_matches = self._make_membership(other_name, level, is_equal=is_equal)
                cases.append(BooleanOp((has_level, other_matches), is_conjunction=True))
            return BooleanOp(tuple(cases), is_conjunction=False)
        if isinstance(node, ast.Name):
            raise InputError(f"put the level in quotation marks, as in {name} == {str(levels[0])!r}.")
        level = ast.literal_eval(node)
        # A pinned factor has other levels in other campaigns, and the rules may refer to them.
        if not (factor.is_pinned or self._make_membership(name, level, is_equal=True).allowed.any()):
            raise make_unknown_name_error(f"level of {name!r}:", str(level), map(str, levels))
        return self._make_membership(name, level, is_equal=is_equal)

    def _make_membership(self, name: str, level: Level, *, is_equal: bool) -> Membership:
        """Return `name == level` or `name != level`. Without an exact match, `level` is case-insensitive."""
        levels = self._factors[name].values or ()
        matches = np.array([declared == level for declared in levels])
        if not matches.any():
            matches = np.array([str(declared).casefold() == str(level).casefold() for declared in levels])
        return Membership(name, matches == is_equal)

    def _parse_expression(self, node: ast.expr) -> Expression:
        match node:
            case ast.Constant(value=int() | float() as number) if math.isfinite(number):
                return Expression("number", (float(number),))
            case ast.Constant(value=str() as text) if isinstance(percent := parse_percent(text), Percent):
                return Expression("number", (percent,))
            case ast.Name():
                return Expression("factor", (self._get_numeric_name(node),))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                kind = "-" if isinstance(sign, ast.USub) else "+"
                return Expression(kind, (_ZERO, self._parse_expression(operand)))
            case ast.BinOp(op=operator, left=left, right=right):
                kind = _OPERATORS[type(operator)]
                return Expression(kind, (self._parse_expression(left), self._parse_expression(right)))
            case ast.Call(func=ast.Name(id="nonzero"), args=[_, *_] as names, keywords=[]):
                return Expression("nonzero", tuple(map(self._get_numeric_name, names)))
            case ast.Call(func=ast.Name(id="abs"), args=[operand], keywords=[]):
                return Expression("abs", (self._parse_expression(operand), _ZERO))
            case ast.Call(func=ast.Name(id="min" | "max" as kind), args=[_, _, *_] as operands, keywords=[]):
                return reduce(lambda a, b: Expression(kind, (a, b)), map(self._parse_expression, operands))
        raise ValueError

    def _get_numeric_name(self, node: ast.expr) -> str:
        """Return the name of the numeric factor that `node` denotes, and raise if it is anything else."""
        if not isinstance(node, ast.Name):
            raise ValueError
        if node.id not in self._names_by_placeholder:
            error = make_unknown_name_error("factor", node.id, self._factors)
            raise InputError(f"{error} A constraint on an outcome goes under `constraints`.")
        if name := self._get_categorical_name(node):
            raise _make_categorical_error(name)
        return self._names_by_placeholder[node.id]

    def _get_categorical_name(self, node: ast.expr) -> str | None:
        """Return the name of the categorical factor that `node` denotes, or None."""
        name = self._names_by_placeholder.get(node.id) if isinstance(node, ast.Name) else None
        return name if name and self._factors[name].is_categorical else None
