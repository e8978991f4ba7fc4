"""Preprocessing and networks that every image pipeline shares, and classification, detection and segmentation."""
