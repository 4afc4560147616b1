import json

import pytest


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes bytes, a string, or a list of values as JSON Lines, and returns the path."""

    def write_content(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(value) + "\n" for value in content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def write_workbook(tmp_path):
    """Return a function that writes an xlsx file from the rows of each worksheet, and returns the path."""
    import openpyxl

    def write_worksheets(*worksheet_rows):
        workbook = openpyxl.Workbook()
        for index, rows in enumerate(worksheet_rows):
            worksheet = workbook.create_sheet() if index else workbook.active
            for row in rows:
                worksheet.append(row)
        workbook.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return write_worksheets
