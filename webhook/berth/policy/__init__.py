"""Pure decisions: values in, a verdict out."""
