"""Components shared by run and campaign reports: number formatting, tables, figures and HTML layout."""
