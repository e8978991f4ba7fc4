"""OpenVINO's CPU plugin, which is oneDNN."""
