"""What ``AttributeEraser`` is made of. docs/eraser-method.md describes the method."""
