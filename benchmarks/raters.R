# Fits TAM's many-facet model to a ratings file, and prints its CPU time and log-likelihood.
suppressMessages(library(TAM))
ratings <- read.csv(commandArgs(trailingOnly = TRUE)[1])
wide <- reshape(ratings, idvar = c("examinee_id", "rater_id"), timevar = "item_id", direction = "wide")
wide <- wide[order(wide$examinee_id), ]
# The default nodes and tolerances stop far short of the maximum.
control <- list(
  nodes = seq(-15, 15, length.out = 61), conv = 1e-4, convD = 1e-4, maxiter = 10000, progress = FALSE
)
time <- system.time(capture.output(
  model <- tam.mml.mfr(
    wide[, -(1:2)], facets = data.frame(rater = wide$rater_id), pid = wide$examinee_id,
    formulaA = ~ item + item:step + rater, control = control, verbose = FALSE
  )
))
cat(time[["user.self"]] + time[["sys.self"]], sprintf("%.4f", -model$deviance / 2), "\n")
