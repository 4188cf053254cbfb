"""Stages 1 to 3: find and check photos, group copies, split, augment."""
