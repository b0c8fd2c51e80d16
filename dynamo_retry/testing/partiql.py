"""PartiQL statements rewritten as ordinary requests.

moto's own PartiQL takes no parameters in INSERT or DELETE, does no arithmetic and lets an INSERT overwrite.
"""

import re
from collections import deque
from collections.abc import Sequence

from dynamo_retry.testing.entries import Entry
from dynamo_retry.testing.wire import Json, ServiceError, invalid

_TOKEN = re.compile(r"""'(?:[^']|'')*'|"[^"]*"|(?<=[\w"\]])\[\d+\]|(?<![\w?)])-?\d+(?:\.\d+)?|\w+|<<|>>|<>|[<>!]=|\S""")
_CONSTANTS: dict[str, Json] = {"TRUE": {"BOOL": True}, "FALSE": {"BOOL": False}, "NULL": {"NULL": True}}
_CLAUSES = ("SET", "REMOVE", "WHERE", "FROM", "RETURNING", "ORDER", "")
_OPERATORS = ("AND", "OR", "NOT", "BETWEEN", "IN", "IS", "MISSING")
_RETURNING = {
    "ALL OLD *": "ALL_OLD",
    "ALL NEW *": "ALL_NEW",
    "MODIFIED OLD *": "UPDATED_OLD",
    "MODIFIED NEW *": "UPDATED_NEW",
}


def translate(statement: Entry, key_names: Sequence[str]) -> Entry:
    """A Put, Update or Delete; for a SELECT, a Scan that also has a Key if the statement names a whole one."""
    parser = _Parser(statement)
    params: Json = {"TableName": statement.table}
    verb = parser.take("INSERT", "UPDATE", "DELETE", "SELECT")
    if verb == "INSERT":
        parser.take("INTO")
        parser.skip_until("VALUE")
        parser.take("VALUE")
        if (item := parser.value().get("M")) is None:
            raise _unreadable("a VALUE that is not a map")
        params |= {"Item": item, "ConditionExpression": f"attribute_not_exists({parser.alias(key_names[0])})"}
        return Entry(statement.table, "Put", params | parser.finish())
    if verb == "SELECT" and (projection := parser.expression()) != "*":
        params["ProjectionExpression"] = projection
    if verb != "UPDATE":
        parser.take("FROM")
    parser.skip_until(*_CLAUSES)
    actions: dict[str, list[str]] = {}
    while verb == "UPDATE" and parser.next in ("SET", "REMOVE"):
        actions.setdefault(parser.take(), []).append(parser.expression())
    condition = parser.expression() if parser.accept("WHERE") else ""
    if key := parser.key(condition, key_names):
        params["Key"] = key
    if verb == "SELECT":
        params |= {"FilterExpression": condition} if condition else {}
        params |= {"IndexName": statement.index} if statement.index else {}
        return Entry(statement.table, "Scan", params | parser.finish())
    if not key:
        raise invalid("Where clause does not contain a mandatory equality on all key attributes")
    if parser.accept("RETURNING"):
        if (wanted := " ".join(parser.take() for _ in range(3))) not in _RETURNING:
            raise _unreadable(wanted)
        params["ReturnValues"] = _RETURNING[wanted]
    if verb == "DELETE":  # of a missing item, it succeeds
        params["ConditionExpression"] = f"attribute_not_exists({parser.alias(key_names[0])}) OR {condition}"
    else:
        params["ConditionExpression"] = condition
        params["UpdateExpression"] = " ".join(f"{action} {', '.join(parts)}" for action, parts in actions.items())
    return Entry(statement.table, verb.title(), params | parser.finish())


def _unreadable(what: str) -> ServiceError:
    return invalid(f"Statement wasn't well formed, or FakeDynamoDB cannot read it, at: {what or 'the end'}")


class _Parser:
    def __init__(self, statement: Entry) -> None:
        self._tokens = deque(_TOKEN.findall(statement.params["Statement"]))
        self._parameters = deque(statement.params.get("Parameters", ()))
        if self._tokens.count("?") != len(self._parameters):
            raise invalid("Number of parameters in request and statement don't match.")
        self._aliases: dict[str, str] = {}
        self._values: Json = {}

    @property
    def next(self) -> str:
        return str(self._tokens[0]).upper() if self._tokens else ""

    def take(self, *expected: str) -> str:
        if not (token := self.next) or (expected and token not in expected):
            raise _unreadable(token)
        self._tokens.popleft()
        return token

    def accept(self, token: str) -> bool:
        return self.next == token and bool(self.take())

    def skip_until(self, *tokens: str) -> None:
        while self.next not in tokens:
            self.take()

    def alias(self, name: str) -> str:
        return self._aliases.setdefault(name, f"#n{len(self._aliases)}")

    def value(self) -> Json:
        if self.next.startswith("'"):
            return {"S": self._tokens.popleft()[1:-1].replace("''", "'")}
        token = self.take()
        if token == "?":
            return dict(self._parameters.popleft())
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        if token.lstrip("-")[:1].isdigit():
            return {"N": token}
        if (end := {"{": "}", "[": "]", "<<": ">>"}.get(token)) is None:
            raise _unreadable(token)
        members = []
        while not self.accept(end):
            members.append(self.value())
            if self.next != end:
                self.take(",", ":")
        if token == "{":
            return {"M": {name["S"]: value for name, value in zip(members[::2], members[1::2], strict=True)}}
        if token == "[":
            return {"L": members}
        (kind,) = {kind for member in members for kind in member}
        return {f"{kind}S": [member[kind] for member in members]}

    def expression(self) -> str:
        """Up to the next clause, in DynamoDB's expression syntax, with every name and value a placeholder."""
        parts: list[str] = []
        while (token := self.next) not in _CLAUSES:
            if token == "[" and parts[-1:] == ["IN"]:
                parts.append(f"({', '.join(map(self._placeholder, self.value()['L']))})")
            elif token in _CONSTANTS or re.match(r"['?{]|\[$|<<|-?\d", token):
                parts.append(self._placeholder(self.value()))
            elif token in _OPERATORS or not re.match(r'["\w]', token):
                parts.append(self.take().replace("!=", "<>"))
            else:
                name = self._tokens.popleft()
                parts.append(name.lower() if self.next == "(" else self.alias(name.strip('"')))
        text = re.sub(r" (?=[.\[,])|(?<=\.) |(?<=[a-z]) (?=\()", "", " ".join(parts))
        text = re.sub(r"(\S+) IS NOT MISSING", r"attribute_exists(\1)", text)
        return re.sub(r"(\S+) IS MISSING", r"attribute_not_exists(\1)", text)

    def key(self, condition: str, names: Sequence[str]) -> Json | None:
        while (outer := re.sub(r"\([^()]*\)", "", condition)) != condition:
            condition = outer
        equal = dict(re.findall(r"(?:^|AND )(#n\d+) = (:v\d+)", condition))
        if " OR " in condition or any(self._aliases.get(name) not in equal for name in names):
            return None
        return {name: self._values[equal[self._aliases[name]]] for name in names}

    def finish(self) -> Json:
        if self.next:
            raise _unreadable(self.next)
        names = {alias: name for name, alias in self._aliases.items()}
        members = {"ExpressionAttributeNames": names, "ExpressionAttributeValues": self._values}
        return {member: content for member, content in members.items() if content}

    def _placeholder(self, value: Json) -> str:
        self._values[placeholder := f":v{len(self._values)}"] = value
        return placeholder
