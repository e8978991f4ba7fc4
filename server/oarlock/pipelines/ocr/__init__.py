"""Text detection, orientation and recognition, and the OCR pipeline that combines them."""
