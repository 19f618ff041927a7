"""The stated limits on input."""

from pydantic import BaseModel, PositiveInt

MAX_CELL_LENGTH = 10_000
MAX_ATTRIBUTES = 200
MAX_SECTIONS = 200
MAX_WORKSHEETS = 500  # in the option `sheet`
MAX_RATERS = 1_000_000
MAX_TOPICS = 500
MAX_POOL_ITEMS = 50_000  # in a file of item parameters, and in a pool for test assembly
MAX_LISTED = 10_000  # entries in a list of rows, columns or examinees within one document
MAX_MARKS = 250  # distinct marks; an answer is stored in one byte
MAX_ITEM_MARKS = 60_000  # distinct answers to an item with its own mark list; stored in two bytes
MAX_MARK_TABLE = 20_000_000  # item count × longest mark list, the size of a `Marking` table
MAX_JSON_DEPTH = 8
MAX_SPREADSHEET_CELLS = 120_000_000


class Limits(BaseModel):
    """The limits that an operator may change."""

    max_upload_bytes: PositiveInt = 8 << 30  # also after decompression
    max_json_bytes: PositiveInt = 256 << 20
    max_examinees: PositiveInt = 20_000_000
    max_items: PositiveInt = 5_000
    max_ratings: PositiveInt = 50_000_000
    max_answers: PositiveInt = 4_000_000_000  # presented cells, including blanks
