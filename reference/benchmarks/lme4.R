# Arguments: a table with a column `train`, a formula and a family.
# Prints the seconds of one fit, then one prediction per test row.
suppressMessages(library(lme4))
arguments <- commandArgs(TRUE)
rows <- read.csv(arguments[1])
formula <- as.formula(arguments[2])
train <- rows[rows$train == 1, ]
seconds <- system.time(fit <- suppressMessages(suppressWarnings(
  if (arguments[3] == "gaussian") lmer(formula, train) else glmer(formula, train, family = arguments[3])
)))
predicted <- predict(fit, rows[rows$train == 0, ], allow.new.levels = TRUE, type = "response")
cat(seconds[["elapsed"]], format(predicted, digits = 12))
