"""Other TRPO libraries, set up to do the same work as trpo. Import only the one being measured."""
