"""Writing workbooks, and capturing what the readers log."""

import logging
from contextlib import contextmanager

lazy import openpyxl


def write_workbook(path, rows_by_sheet):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for sheet_name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(sheet_name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@contextmanager
def capture_log():
    """Collect the package's log messages. `caplog` misses them once the CLI has turned off propagation."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logger = logging.getLogger("ltta")
    logger.addHandler(handler)
    try:
        yield messages
    finally:
        logger.removeHandler(handler)
