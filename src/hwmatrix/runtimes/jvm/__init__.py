"""The JVM: jars on a class path, and JUnit."""
