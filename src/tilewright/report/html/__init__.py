"""Results as pages. Each command's module has `page(result)`, and `records(result)` for the same table as CSV.

They describe a page with the values of `blocks`; only `render` and its template write markup.
"""
