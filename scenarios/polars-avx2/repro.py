import polars as pl

print("polars", pl.__version__, "computed", pl.Series([1, 2, 3]).sum())
