"""One file per method. The registry imports every module here."""
