"""Reports, profiles, diagrams and file exports of a compiled model."""
