import java.util.Arrays;
import java.util.Collections;
import java.util.jar.JarEntry;
import java.util.jar.JarFile;

/** Initialises each class of the project's jar. That is weak evidence: add calls that reach the native code. */
public class Repro {
    public static void main(String[] args) throws Exception {
        String own = Arrays.stream(System.getProperty("java.class.path").split(":"))
                .filter(path -> path.endsWith(".jar") && !path.matches(".*-(sources|javadoc|tests)\\.jar"))
                .findFirst()
                .get();
        int classes = 0;
        try (JarFile jar = new JarFile(own)) {
            for (JarEntry entry : Collections.list(jar.entries())) {
                if (entry.getName().matches("[^-]+\\.class")) {
                    classes += load(entry.getName().replaceAll("\\.class$", "").replace('/', '.')) ? 1 : 0;
                }
            }
        }
        System.out.println((classes > 0 ? "loaded " : "could load ") + classes + " classes");
    }

    /** Returns false for a class that needs an optional dependency, which the build leaves off the class path. */
    private static boolean load(String name) throws ClassNotFoundException {
        try {
            Class.forName(name);
            return true;
        } catch (NoClassDefFoundError error) {
            if (!(error.getCause() instanceof ClassNotFoundException)) {
                throw error;
            }
            System.out.println("left out " + name + ", which needs " + error.getMessage());
            return false;
        }
    }
}
