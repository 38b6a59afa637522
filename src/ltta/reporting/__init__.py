"""Tables, plots and the HTML report, built from the stored results of runs."""
