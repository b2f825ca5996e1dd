"""From feature files and label tables to a cohort that is ready to train on."""
