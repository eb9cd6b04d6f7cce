def discover(scope, project, tracer):
    pass
