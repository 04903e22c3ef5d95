"""Face detectors: YuNet and HOG."""
