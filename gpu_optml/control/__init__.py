"""Controllers read the log of attempts and make the next plan."""
