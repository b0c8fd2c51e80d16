"""What each of DynamoDB's operations is. No other module lists their names."""

import enum
from dataclasses import dataclass
from functools import cache


class Shape(enum.Enum):
    ITEM = enum.auto()  # one item, by its key
    PAGE = enum.auto()  # up to 1 MB of items
    BATCH = enum.auto()  # several entries, of which the reply may leave some undone
    TRANSACTION = enum.auto()  # several entries, all or none
    OTHER = enum.auto()  # uses no table's capacity


@dataclass(frozen=True, eq=False, slots=True)
class Operation:
    """The facts about one operation. The strings are names of members of its request or reply."""

    name: str
    shape: Shape = Shape.OTHER
    reads: bool | None = False  # None for PartiQL, where the statements decide
    entries: str | None = None  # the member that has its entries
    remainder: str | None = None  # the reply's member that has the entries which are left
    token: str | None = None  # the member that has its idempotency token
    action: str | None = None  # what it is called inside a transaction
    keyed: bool = False  # its request or its reply shows the table's key attributes
    sweeps: bool = False  # it reads through a whole table
    names_its_goal: bool = False  # it says which resource or state it wants, so a second one changes nothing more


_ITEM, _PAGE, _BATCH, _TRANSACTION = Shape.ITEM, Shape.PAGE, Shape.BATCH, Shape.TRANSACTION

GET_ITEM = Operation("GetItem", _ITEM, reads=True, keyed=True)
PUT_ITEM = Operation("PutItem", _ITEM, action="Put")
UPDATE_ITEM = Operation("UpdateItem", _ITEM, action="Update", keyed=True)
DELETE_ITEM = Operation("DeleteItem", _ITEM, action="Delete", keyed=True)
BATCH_WRITE_ITEM = Operation("BatchWriteItem", _BATCH, entries="RequestItems", remainder="UnprocessedItems")
TRANSACT_WRITE_ITEMS = Operation(
    "TransactWriteItems", _TRANSACTION, entries="TransactItems", token="ClientRequestToken"
)

# CreateBackup is not among these: every call makes another backup.
_NAME_THEIR_GOAL = """
    CancelBulkOperation CreateGlobalTable DeleteBackup DeleteResourcePolicy DeleteTable PutResourcePolicy
    DisableKinesisStreamingDestination EnableKinesisStreamingDestination UpdateKinesisStreamingDestination
    RestoreTableFromBackup RestoreTableToPointInTime TagResource UntagResource UpdateContinuousBackups
    UpdateContributorInsights UpdateGlobalTable UpdateGlobalTableSettings UpdateTable UpdateTableReplicaAutoScaling
    UpdateTimeToLive
"""

_KNOWN = [
    GET_ITEM,
    PUT_ITEM,
    UPDATE_ITEM,
    DELETE_ITEM,
    Operation("Query", _PAGE, reads=True),
    Operation("Scan", _PAGE, reads=True, sweeps=True),
    Operation("ExecuteStatement", _PAGE, reads=None),
    Operation("BatchGetItem", _BATCH, reads=True, entries="RequestItems", remainder="UnprocessedKeys"),
    BATCH_WRITE_ITEM,
    Operation("BatchExecuteStatement", _BATCH, reads=None, entries="Statements"),
    Operation("TransactGetItems", _TRANSACTION, reads=True, entries="TransactItems"),
    TRANSACT_WRITE_ITEMS,
    Operation("ExecuteTransaction", _TRANSACTION, reads=None, entries="TransactStatements", token="ClientRequestToken"),
    Operation("SearchVectors", reads=True),
    Operation("DescribeTable", reads=True, keyed=True),
    Operation("CreateTable", keyed=True, names_its_goal=True),
    Operation("ExportTableToPointInTime", token="ClientToken"),
    Operation("ImportTable", token="ClientToken"),
    Operation("StartBulkPutItems", token="ClientToken"),
    *(Operation(name, names_its_goal=True) for name in _NAME_THEIR_GOAL.split()),
]


@cache
def named(name: str) -> Operation:
    """An operation that is not listed is a read if its name says so, and otherwise a write that is unsafe to resend."""
    known = next((each for each in _KNOWN if each.name == name), None)
    return known or Operation(name, reads=name.startswith(("Get", "Describe", "List")))
