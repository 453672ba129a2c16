"""Cross-lingual stance detection and multilingual news framing."""
