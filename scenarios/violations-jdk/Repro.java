/** By name, so that the JDK under test refuses the class at run time, and not javac beforehand. */
public class Repro {
    public static void main(String[] args) throws ClassNotFoundException {
        Class<?> parser = Class.forName("se.bjurr.violations.lib.reports.Parser");
        System.out.println("loaded " + parser.getName() + " on " + System.getProperty("os.arch"));
    }
}
