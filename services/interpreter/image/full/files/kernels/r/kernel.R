# IRkernel, with the variables that the server sends beside each cell.
local({
  set_variables <- function(variables) {
    values <- unlist(variables)
    if (length(values)) do.call(Sys.setenv, as.list(values))
  }

  kernel <- IRkernel:::Kernel$new(connection_file = commandArgs(TRUE)[[1]])
  executor <- kernel$executor

  execute <- executor$execute
  assign("execute", envir = executor, function(request) {
    variables <- request$metadata$sandbar
    set_variables(variables$sandboxEnv)
    if (length(variables$env)) {
      before <- Sys.getenv(names(variables$env), unset = NA, names = TRUE)
      on.exit({
        Sys.unsetenv(names(before)[is.na(before)])
        set_variables(before[!is.na(before)])
      })
      set_variables(variables$env)
    }
    execute(request)
  })
  # After an error it drops the requests that have arrived, and the next caller's may be one.
  executor$abort_queued_messages <- function() NULL

  kernel$run()
})
