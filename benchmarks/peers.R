# Time one R peer:  Rscript peers.R NAME FOLDER ROWS TAU...
# FOLDER holds X and y as raw doubles. The median time and the coefficients go to FOLDER/answer.
suppressMessages({library(quantreg); library(MASS); library(robustbase)})
options(warn = -1)
given <- commandArgs(TRUE)
rows <- as.integer(given[3])
taus <- as.numeric(given[-(1:3)])
read_matrix <- function(name) {
  path <- file.path(given[2], name)
  matrix(readBin(path, "double", file.size(path) / 8), rows)
}
X <- read_matrix("X")
Y <- read_matrix("y")

each_tau <- function(method) function(y) sapply(taus, function(tau) method(X, y, tau)$coefficients)
peer <- switch(given[1],
  rq.fit.br = each_tau(rq.fit.br),
  rq.fit.fnb = each_tau(rq.fit.fnb),
  rq.fit.pfn = each_tau(rq.fit.pfn),
  rq.fit.pfnb = function(y) rq.fit.pfnb(X, y, taus)$coefficients,
  rlm = function(y) rlm(X, y, maxit = 100)$coefficients,
  lmrob.fit = function(y) lmrob.fit(X, y, lmrob.control())$coefficients
)

set.seed(0)
times <- c()
while (sum(times) < 1 && length(times) < 50) {
  started <- Sys.time()
  found <- lapply(seq_len(ncol(Y)), function(at) peer(Y[, at]))
  times <- c(times, as.numeric(Sys.time() - started, units = "secs"))
}
writeBin(c(median(if (length(times) > 1) times[-1] else times), unlist(found)), file.path(given[2], "answer"))
