mode: openshift
