"""Parse CSV files and workbooks into named columns of cells."""
