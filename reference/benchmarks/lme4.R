# Fit y ~ x + (1 | attribute) + (1 + x || task) and print the seconds, then one prediction per test row.
suppressMessages(library(lme4))
rows <- read.csv(commandArgs(TRUE)[1])
slopes <- paste(grep("^x", names(rows), value = TRUE), collapse = " + ")
shared <- if (length(unique(rows$attribute)) > 1) "+ (1 | attribute)" else ""
formula <- as.formula(sprintf("y ~ %s %s + (1 + %s || task)", slopes, shared, slopes))
seconds <- system.time(fit <- suppressMessages(suppressWarnings(lmer(formula, rows[rows$train == 1, ]))))
cat(seconds[["elapsed"]], format(predict(fit, rows[rows$train == 0, ], allow.new.levels = TRUE), digits = 12))
