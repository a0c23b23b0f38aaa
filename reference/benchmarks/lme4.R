# Arguments: a table with a column `train`, a formula, a family, and what to print after
# the seconds of one fit. That is "predictions" for the test rows, the "variances" of the groupings in the
# order of their names, or the ends of those variances' 50% "profile" intervals.
suppressMessages(library(lme4))
arguments <- commandArgs(TRUE)
rows <- read.csv(arguments[1])
formula <- as.formula(arguments[2])
train <- rows[rows$train == 1, ]
points <- if (arguments[4] != "predictions" && lengths(gregexpr("|", arguments[2], fixed = TRUE)) == 1) 25 else 1
seconds <- system.time(fit <- suppressMessages(suppressWarnings(
  if (arguments[3] == "gaussian") lmer(formula, train)
  else glmer(formula, train, family = arguments[3], nAGQ = points)
)))
variances <- unlist(VarCorr(fit))
results <- switch(arguments[4],
  predictions = predict(fit, rows[rows$train == 0, ], allow.new.levels = TRUE, type = "response"),
  variances = variances[order(names(variances))],
  profile = t(confint(fit, seq_along(variances), level = 0.5, quiet = TRUE)[order(names(variances)), , drop = FALSE]^2)
)
cat(seconds[["user.self"]] + seconds[["sys.self"]], format(results, digits = 12))
