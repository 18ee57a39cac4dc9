"""Understanding a crosstab: from its labels and figures to a layout. Nothing here needs a Table."""
